import click

from eventstore_projections import prepare_merge

_FILE = click.Path(exists=True, dir_okay=False)


@click.command("merge-driver", short_help="For git: merge a file of the ledger.")
@click.argument("base", type=_FILE)
@click.argument("ours", type=_FILE)
@click.argument("theirs", type=_FILE)
@click.argument("name")
def command(base: str, ours: str, theirs: str, name: str) -> None:
    """Rewrite three versions of PROGRESS.md or STATE.json to differ only where they truly conflict.

    `init` has git call this, and then `git merge-file`.
    """
    prepare_merge(base, ours, theirs, name)
