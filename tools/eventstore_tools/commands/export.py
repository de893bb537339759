import sys
from functools import partial
from typing import IO, Any

import click

import eventstore
from eventstore import Export, Point
from eventstore_tools import _encryption as encryption
from eventstore_tools import _options as options
from eventstore_tools._isolation import CrashError, Progress, in_child
from eventstore_tools._output import FailedError, count, safe
from eventstore_tools._selection import selected, selection_options


@click.command("export")
@selection_options
@click.option("--until", type=options.POINT, help="Stop at this point.")
@encryption.plain
@options.as_json
def command(until: Point | None, plain: bool, as_json: bool, **selectors: Any) -> None:
    """Write the whole log to stdout as JSON Lines, for `import`.

    With selecting options, it writes an extract: the events that any of them names, and only the
    digests and times of the rest. That verifies against the whole log's fingerprint.

    Of a damaged store it writes what can be read, lists the rest on stderr, and exits with 1.
    """
    if sys.stdout.isatty():
        raise FailedError("An export is for a file or a pipe: eventstore export > log.jsonl", 2)
    try:
        report = in_child(
            "Exporting", partial(_export, options.location(), until, plain, selectors)
        )
    except CrashError as crash:
        raise FailedError(
            f"The store is damaged: a page ended its reader ({crash}), so the export is "
            "unfinished and cannot be imported. Go back to a backup."
        ) from None
    if any(selectors.values()):
        chosen, others = count(report.events, "event"), count(report.omitted, "other offset")
        click.echo(f"Wrote an extract: {chosen}, and the digests and times of {others}.", err=True)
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


def _export(
    location: str,
    until: Point | None,
    plain: bool,
    selectors: dict[str, Any],
    progress: Progress,
    output: IO[bytes],
) -> Export:
    with eventstore.open(location, readonly=True) as store:
        if (found := selected(store, selectors)) is None:
            return store.export(output, until=until, progress=progress, plain=plain)
        return found.export(store, output, until=until, progress=progress, plain=plain)
