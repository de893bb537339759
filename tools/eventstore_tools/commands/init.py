import click

from eventstore_projections import Project, init_project
from eventstore_tools import _options as options
from eventstore_tools._output import safe


@click.command("init")
@click.option(
    "--hooks",
    type=click.Choice(["claude", "codex"]),
    multiple=True,
    help="Have this agent call `eventstore hook`. Repeatable.",
)
@click.option(
    "--dir",
    "directory",
    type=click.Path(file_okay=False),
    help="Keep PROGRESS.md and STATE.json in this folder.",
)
def command(hooks: tuple[str, ...], directory: str | None) -> None:
    """Set up a project here: one store, and a ledger that follows git's branches.

    It adopts the files and the store that are there. Run it once in each clone. To keep the store
    elsewhere: `eventstore --store LOCATION init`.
    """
    done = init_project(store=options.given_location(), ledger=directory, hooks=hooks)
    if project := Project.find():
        with project.open(readonly=True) as store:
            done.append(f"The project in {project.root} is set up. Its store is {store.location}.")
        done += [f"Warning: {warning}" for warning in project.warnings()]
    for line in done:
        click.echo(safe(line))
