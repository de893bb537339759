import click

from eventstore import Point, UnknownPointError
from eventstore_projections import attributed, list_checkpoints
from eventstore_tools import _options as options
from eventstore_tools._output import FailedError, print_json, print_table, safe
from eventstore_tools._points import parse_point


@click.group("checkpoint", invoke_without_command=True)
@click.option("--at", type=options.POINT, help="Name an earlier point instead of the present.")
@click.option("--id", help="An id of your own choosing.")
@click.pass_context
def command(context: click.Context, at: Point | None, id: str | None) -> None:
    """Take a checkpoint and print its id; or list or delete checkpoints."""
    if context.invoked_subcommand is None:
        if id is not None and parse_point(id) != id:
            raise click.UsageError("That id would be read as an offset or a time.")
        store = options.open_store(write=True)
        click.echo(safe(store.checkpoint(at, id=id, meta=attributed(store))))


@command.command("list")
@options.as_json
def list_(as_json: bool) -> None:
    """List the checkpoints that are kept, oldest first."""
    store = options.open_store()
    kept = list_checkpoints(store)
    if as_json:
        print_json(kept)
    elif kept:
        columns = {
            "checkpoint_id": "Id",
            "offset": "Offset",
            "timestamp": "Taken",
            "episode_count": "Episodes",
        }
        print_table(list(columns.values()), ([row[name] for name in columns] for row in kept))
    else:
        click.echo("There are no checkpoints.", err=True)


@command.command()
@click.argument("checkpoint_id")
def delete(checkpoint_id: str) -> None:
    """Delete a checkpoint. Its offset can still be read until it is pruned."""
    try:
        options.open_store(write=True).delete_checkpoint(checkpoint_id)
    except UnknownPointError as error:
        raise FailedError(str(error)) from error
