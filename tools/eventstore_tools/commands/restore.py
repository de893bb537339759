from contextlib import nullcontext

import click

import eventstore
from eventstore import Point
from eventstore_projections import Keys
from eventstore_tools import _options as options
from eventstore_tools._changes import key_name
from eventstore_tools._output import count


@click.command("restore")
@click.argument("point", type=options.POINT)
@options.any_namespace
@click.option(
    "--from", "source", metavar="ARCHIVE", help="Read the past from an archive or backup."
)
def command(point: Point, namespace: str | None, source: str | None) -> None:
    """Bring keys back to a point. It appends what undoes later changes, so it can be undone."""
    keys = Keys(options.open_store(write=True))
    with nullcontext() if source is None else eventstore.open(source, readonly=True) as archive:
        changes = keys.restore(point, namespace, source=archive)
    for change in changes:
        verb = "deleted " if change.deleted else "restored"
        click.echo(f"{verb} {key_name(change.namespace, change.key)}")
    if changes:
        undo = f"eventstore restore {changes[0].offset - 1}"
        click.echo(f"Changed {count(len(changes), 'key')}. To undo this: {undo}")
    else:
        click.echo("The keys are as they were at that point; nothing was changed.")
