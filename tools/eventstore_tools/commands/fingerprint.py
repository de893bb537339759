import click

from eventstore_tools import _options as options
from eventstore_tools._output import print_json


@click.command("fingerprint")
@options.as_json
def command(as_json: bool) -> None:
    """Print the head and its hash, to keep elsewhere for `verify --fingerprint`."""
    fingerprint = options.open_store().fingerprint()
    if as_json:
        offset, _, hash = fingerprint.partition(":")
        print_json({"fingerprint": fingerprint, "offset": int(offset), "hash": hash})
    else:
        click.echo(fingerprint)
