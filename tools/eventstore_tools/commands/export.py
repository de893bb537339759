import sys

import click

from eventstore import Point
from eventstore_tools import _options as options
from eventstore_tools._output import FailedError, count, progress, safe


@click.command("export")
@click.option("--until", type=options.POINT, help="Stop at this point.")
@options.as_json
def command(until: Point | None, as_json: bool) -> None:
    """Write the whole log to stdout as JSON Lines, for `import`.

    Of a damaged store it writes what can be read, lists the rest on stderr, and exits with 1.
    """
    store = options.open_store()
    output = sys.stdout.buffer
    if output.isatty():
        raise FailedError("An export is for a file or a pipe: eventstore export > log.jsonl", 2)
    with progress("Exporting") as show:
        report = store.export(output, until=until, progress=show)
    if report.late_holes:
        gone = count(report.late_holes, "event")
        click.echo(f"Removed since that point, and so not in the export: {gone}.", err=True)
    for offset, problem in report.lost:
        click.echo(
            f"Lost{'' if offset is None else f' offset {offset}'}: {safe(problem)}", err=True
        )
    if report.lost:
        raise FailedError(
            f"The store is damaged: {count(report.events, 'event')} exported, "
            f"{report.lost_count:,} unreadable. `eventstore import --accept-loss` takes the export."
        )
