from contextlib import nullcontext

import click

from eventstore import InvalidInputError, Point, Store
from eventstore_projections import Keys
from eventstore_tools import _encryption as encryption
from eventstore_tools import _options as options
from eventstore_tools._changes import key_name
from eventstore_tools._commits import commit_split_by
from eventstore_tools._output import count


@click.command("restore")
@click.argument("point", type=options.POINT)
@options.any_namespace
@click.option(
    "--from", "source", metavar="ARCHIVE", help="Read the past from an archive or backup."
)
@encryption.from_key_file
@click.option("--until", type=options.POINT, help="Only the keys that changed up to this point.")
@click.option("--partial", is_flag=True, help="Allow an offset in the middle of a commit.")
def command(
    point: Point,
    namespace: str | None,
    source: str | None,
    from_key_file: str | None,
    until: Point | None,
    partial: bool,
) -> None:
    """Bring keys back to a point. It appends what undoes later changes, so it can be undone."""
    if source is None and from_key_file is not None:
        raise click.UsageError("--from-key-file goes with --from.")
    store = options.open_store(write=True)
    opened = nullcontext() if source is None else encryption.open_archive(source, from_key_file)
    with opened as archive:
        if not partial:
            _check_is_between_commits(archive or store, point)
            _check_is_between_commits(store, until)
        changes = Keys(store).restore(point, namespace, source=archive, until=until)
    for change in changes:
        verb = "deleted " if change.deleted else "restored"
        click.echo(f"{verb} {key_name(change.namespace, change.key)}")
    if changes:
        undo = f"eventstore restore {changes[0].offset - 1}"
        undo += ", with the same --store" if options.given_location() else ""
        click.echo(f"Changed {count(len(changes), 'key')}. To undo this: {undo}")
    else:
        click.echo("The keys are as they were at that point; nothing was changed.")


def _check_is_between_commits(store: Store, point: Point | None) -> None:
    if isinstance(point, int) and (commit := commit_split_by(store, store.offset_at(point))):
        raise InvalidInputError(
            f"Offset {point} is in the middle of a commit, so the keys were never in that state. "
            f"Give {commit[0] - 1} for before it, or {commit[-1]} for after it; or add --partial."
        )
