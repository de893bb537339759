"""The options that ``run``, ``session`` and ``ledger`` share."""

import click

from eventstore_tools._options import criteria

directory = click.option(
    "--dir",
    "directory",
    type=click.Path(file_okay=False),
    default=".",
    show_default=True,
    help="The folder of PROGRESS.md and STATE.json. A project uses its own by default.",
)
mode = click.option("--mode", default="normal", show_default=True, help="What kind of run it is.")
new_id = click.option("--id", help="The session's id. Default: 12 random hex digits.")
metadata = criteria("--metadata", "Add to the session's metadata.")
quiet = click.option("-q", "--quiet", is_flag=True, help="Print no summary.")
