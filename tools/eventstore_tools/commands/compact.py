import click

from eventstore_tools import _options as options
from eventstore_tools._output import print_json, progress, size


@click.command("compact")
@click.option("--dry-run", is_flag=True, help="Only estimate what it would free.")
@options.as_json
def command(dry_run: bool, as_json: bool) -> None:
    """Give back the space of what was erased or pruned. Safe to interrupt."""
    store = options.open_store(write=not dry_run)
    with progress("Compacting") as show:
        result = store.compact(dry_run=dry_run, progress=show)
    before, after, freed = result.before_bytes, result.after_bytes, result.freed_bytes
    if as_json:
        print_json({"before_bytes": before, "after_bytes": after, "freed_bytes": freed})
    else:
        verb = "Would free about" if dry_run else "Freed"
        click.echo(f"{verb} {size(freed)}: from {size(before)} to {size(after)}.")
