from typing import Any

import click

from eventstore_projections import Retention
from eventstore_tools import _options as options
from eventstore_tools._output import print_json
from eventstore_tools._retention import print_removals, retention_options


@click.command("prune")
@retention_options
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@options.as_json
def command(dry_run: bool, as_json: bool, **limits: Any) -> None:
    """Drop old events: what is past its TTL, and whatever the options say.

    It spares current state, the ledger, kept checkpoints, what a named consumer has yet to get, and
    your own streams. A DURATION is such as 90, 10m, 12h or 30d.
    """
    removals = Retention(limits=limits).prune(
        options.open_store(write=not dry_run), dry_run=dry_run
    )
    if as_json:
        print_json(removals)
    else:
        print_removals(removals, dry_run)
