"""What `prune` and `archive` share."""

from __future__ import annotations

import click

from eventstore import Removal
from eventstore_tools._options import DURATION, F
from eventstore_tools._output import count, size

_COUNT = click.IntRange(1, 1 << 62)
_OPTIONS = [
    click.option("--keep-versions", type=_COUNT, metavar="N", help="Keep each key's last N."),
    click.option(
        "--versions-older-than", type=DURATION, help="Drop versions replaced so long ago."
    ),
    click.option("--keep-episodes", type=_COUNT, metavar="N", help="Keep the last N episodes."),
    click.option("--episodes-older-than", type=DURATION, help="Drop episodes of this age."),
    click.option(
        "--keep-thread-checkpoints", type=_COUNT, metavar="N", help="Keep each thread's last N."
    ),
    click.option("--threads-idle-for", type=DURATION, help="Drop threads not written for so long."),
    click.option("--jobs-older-than", type=DURATION, help="Drop jobs that ended so long ago."),
]


def retention_options(command: F) -> F:
    """Options that are named as the fields of ``Retention``."""
    for option in reversed(_OPTIONS):
        command = option(command)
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
