import warnings
from pathlib import Path

import click

import eventstore
from eventstore_projections import Ledger, import_json, import_json_folder
from eventstore_tools import _options as options
from eventstore_tools._detect import detect
from eventstore_tools._output import FailedError, count, progress, safe


@click.command("import")
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@click.option("-n", "--namespace", help="For a JSON file: where its keys go.  [default: agent]")
@click.option("--accept-loss", is_flag=True, help="Take the export of a damaged store.")
def command(path: Path, namespace: str | None, accept_loss: bool) -> None:
    """Import a file. Its kind is detected, and it is left unchanged.

    \b
    a JSON object            becomes the keys of a namespace
    a JSON list              becomes one key, named after the file
    a PROGRESS.md            becomes sessions, and the ledger's text
    a folder of JSON files   state.json, episodes.json and checkpoints/
    a SQLite file            of SqliteSaver, SqliteStore or SQLiteSession:
                             becomes threads, memories and conversations
    an export or an extract  becomes a new store

    Importing a file again records only what changed. What is left out is named.
    """
    if not (path.is_dir() or path.is_file()):
        raise click.UsageError("A pipe cannot be imported. Save it to a file first.")
    kind = detect(path)
    if namespace is not None and kind != "json":
        raise click.UsageError("-n goes only with a JSON object or list.")
    if kind == "json":
        name = "agent" if namespace is None else namespace
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as doubts:
            keys = options.write(lambda store: import_json(store, path, name))
        for doubt in doubts:
            click.echo(safe(str(doubt.message)), err=True)
        click.echo(safe(f"Saved {count(keys.saved, 'key')} in {name}, and deleted {keys.deleted}."))
    elif kind == "folder":
        found = options.write(lambda store: import_json_folder(store, path))
        click.echo(
            f"Recorded {count(found.saved + found.deleted, 'change')} to keys, "
            f"{count(found.episodes, 'episode')} and {count(found.checkpoints, 'checkpoint')}."
        )
        _name(found.left_out)
    elif kind == "progress":
        added = options.write(lambda store: Ledger(store).import_file(path))
        click.echo(
            f"Added {count(added.sessions, 'session')} and {count(added.lines, 'other line')}."
        )
    elif kind == "sqlite":
        _import_sqlite(path)
    else:
        with progress("Importing") as report:
            log = eventstore.import_log(
                path, options.location(), accept_loss=accept_loss, progress=report
            )
        click.echo(f"Imported {count(log.events, 'event')}, up to offset {log.head}.")
        if log.is_extract:
            click.echo("This is an extract: of all other events, it has only digests and times.")
        if log.late_holes:
            click.echo(
                f"Removed since that point, and so not there: {count(log.late_holes, 'event')}."
            )
        if log.lost_count:
            click.echo(f"Lost to damage, and now holes: {count(log.lost_count, 'event')}.")


def _name(left_out: list[str]) -> None:
    for what in left_out:
        click.echo(safe(f"Left out: {what}"), err=True)


def _import_sqlite(path: Path) -> None:
    from eventstore_projections.threads import check_sqlite, import_sqlite

    with progress("Importing") as report:
        store = options.open_or_create(lambda _: check_sqlite(path))
        found = import_sqlite(store, path, progress=report)
    added = []
    if found.threads or not (found.memories or found.items):
        added.append(
            f"{count(found.checkpoints, 'checkpoint')} and {count(found.writes, 'write')} "
            f"of {count(found.threads, 'thread')}"
        )
    if found.memories:
        added.append(f"{found.memories:,} {'memory' if found.memories == 1 else 'memories'}")
    if found.items:
        added.append(
            f"{count(found.items, 'item')} of {count(found.conversations, 'conversation')}"
        )
    click.echo(f"Imported {', '.join(added)}; {found.already_there:,} were there already.")
    _name(found.left_out)
    for problem in found.problems:
        click.echo(safe(str(problem)), err=True)
    if found.problems:
        raise FailedError(f"{count(len(found.problems), 'row')} could not be imported.")
