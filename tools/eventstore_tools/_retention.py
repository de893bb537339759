"""What `prune` and `archive` share."""

from __future__ import annotations

import click

from eventstore import Removal
from eventstore_projections.kinds import all_kinds
from eventstore_tools._options import AGE, Count, F, flag_of
from eventstore_tools._output import count, size


def retention_options(command: F) -> F:
    """An option for each limit of each kind."""
    for limit in reversed([limit for kind in all_kinds() for limit in kind.limits]):
        shape = AGE if limit.is_age else Count(limit.least)
        command = click.option(flag_of(limit.name), help=limit.help, type=shape)(command)
    return command


def print_removals(removals: dict[str, Removal], dry_run: bool) -> None:
    for reason, removal in removals.items():
        line = (
            f"{'Would prune' if dry_run else 'Pruned'} {count(removal.events, 'event')} ({reason})"
        )
        if removal.events:
            line += f", {size(removal.size_bytes)} of records"
        if removal.spared:
            line += f"; {removal.spared:,} spared for a checkpoint, a consumer or current state"
        click.echo(line + ".")
    if not dry_run and any(removal.events for removal in removals.values()):
        click.echo("`eventstore compact` gives the space back.")
