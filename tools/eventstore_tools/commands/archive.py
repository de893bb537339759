from typing import Any

import click

from eventstore_projections import Retention
from eventstore_tools import _encryption as encryption
from eventstore_tools import _options as options
from eventstore_tools._output import progress, safe
from eventstore_tools._retention import print_removals, retention_options


@click.command("archive")
@click.argument("destination", metavar="DEST")
@encryption.plain
@retention_options
def command(destination: str, plain: bool, **limits: Any) -> None:
    """Make a backup that is never updated, and then prune.

    Without options, it prunes every superseded version of a key. Read the past with `--store DEST`,
    and bring it back with `restore POINT --from DEST`.
    """
    store = options.open_store(write=True)
    with progress("Archiving") as report:
        backup, removals = Retention(limits=limits).archive(
            store, destination, progress=report, plain=plain
        )
    click.echo(f"Archived offsets 1 to {backup.head} in {safe(backup.location)}.")
    print_removals(removals, dry_run=False)
