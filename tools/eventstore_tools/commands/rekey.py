import click

import eventstore
from eventstore_tools import _encryption as encryption
from eventstore_tools import _options as options


@click.command("rekey", short_help="Change the key of an encrypted store.")
@encryption.new_key_file
def command(new_key_file: str | None) -> None:
    """Encrypt the store anew with another key, all or nothing. Nothing may have it open.

    The present key is given as to any command. Backups and archives keep the key that they have.
    """
    if (new_key := encryption.new_key(new_key_file)) is None:
        raise click.UsageError(f"Give --new-key-file, or set ${encryption.NEW_KEY_VARIABLE}.")
    eventstore.change_key(options.location(), new_key)
    click.echo("Changed the key. The old one still opens earlier backups and archives.")
