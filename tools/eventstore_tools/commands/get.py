import click

from eventstore import Point
from eventstore_projections import Keys
from eventstore_tools import _options as options
from eventstore_tools._output import FailedError, print_json


@click.command("get")
@click.argument("key")
@options.namespace
@options.at
@options.as_json
def command(key: str, namespace: str, at: Point | None, as_json: bool) -> None:
    """Print a key's value, as JSON."""
    change = Keys(options.open_store()).get(key, namespace, at)
    if change is None:
        then = "" if at is None else " at that point"
        raise FailedError(f"There is no key {key!r} in the namespace {namespace!r}{then}.")
    print_json(change.value)
