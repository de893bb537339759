import click

from eventstore_tools import _encryption as encryption
from eventstore_tools import _options as options
from eventstore_tools._output import count, print_json, progress, safe


@click.command("backup", short_help="Make a verified copy, or bring an earlier one up to date.")
@click.argument("destination", metavar="DEST")
@encryption.new_key_file
@encryption.plain
@options.as_json
def command(destination: str, new_key_file: str | None, plain: bool, as_json: bool) -> None:
    """Make a verified copy at DEST, a folder or a URL; or bring an earlier one up to date.

    The copy of an encrypted store has the same key, unless it is given another or is --plain.
    """
    store = options.open_store()
    with progress("Backing up") as show:
        backup = store.backup(
            destination, progress=show, key=encryption.new_key(new_key_file), plain=plain
        )
    if as_json:
        print_json(backup)
    else:
        changes = (
            f"{count(backup.copied, 'offset')} added, {count(backup.removed, 'event')} removed"
        )
        click.echo(f"Backed up to {safe(backup.location)} and verified: {changes}.")
        click.echo(f"Fingerprint: {backup.fingerprint}")
