from datetime import timedelta

import click

from eventstore_projections import check_health
from eventstore_tools import _options as options
from eventstore_tools._output import print_json, print_table


@click.command("health")
@click.option(
    "--min-free-mb",
    type=options.Count(0, 1 << 40),
    default=100,
    show_default=True,
    help="The least free disk space, in MB.",
)
@click.option(
    "--max-lag",
    type=options.Count(0),
    default=10_000,
    show_default=True,
    help="Events that a named consumer may be behind.",
)
@click.option(
    "--max-checkpoint-age",
    type=options.DURATION,
    help="How long a change may go without a checkpoint.",
)
@options.as_json
@click.pass_context
def command(
    context: click.Context,
    min_free_mb: int,
    max_lag: int,
    max_checkpoint_age: timedelta | None,
    as_json: bool,
) -> None:
    """Check that the store is fit for work. The exit status is 1 if it is not."""
    health = check_health(
        options.location(),
        min_free_bytes=min_free_mb * 1_000_000,
        max_lag=max_lag,
        max_checkpoint_age=max_checkpoint_age,
    )
    if as_json:
        print_json({"ok": health.ok, "checks": health.checks})
    else:
        rows = ((c.name, "ok" if c.ok else "FAILED", c.detail) for c in health.checks)
        print_table(["Check", "Result", "Detail"], rows)
    context.exit(0 if health.ok else 1)
