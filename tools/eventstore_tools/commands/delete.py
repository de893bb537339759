import click

from eventstore_projections import Keys
from eventstore_tools import _options as options
from eventstore_tools._output import FailedError


@click.command("delete")
@click.argument("key")
@options.namespace
def command(key: str, namespace: str) -> None:
    """Delete a key. Its history stays; `erase` forgets that too."""
    if not Keys(options.open_store(write=True)).delete(key, namespace):
        raise FailedError(f"There is no key {key!r} in the namespace {namespace!r}.")
