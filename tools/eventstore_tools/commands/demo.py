import sys
import textwrap
from itertools import count
from pathlib import Path

import click

from eventstore_projections import StateManager
from eventstore_tools._demo import RECORDING, record_and_replay, work
from eventstore_tools._encryption import use_key_file
from eventstore_tools._output import FailedError, dim, for_shell, safe


@click.command("demo", short_help="Run a small agent that makes a mistake and undoes it.")
@click.argument("folder", required=False, type=click.Path(file_okay=False, path_type=Path))
@click.pass_context
def command(context: click.Context, folder: Path | None) -> None:
    """Run a small agent that makes a mistake and undoes it, and leave its store to explore.

    It works in a new FOLDER, by default ./eventstore-demo, and touches no other store.
    """
    if folder is None:
        names = (f"eventstore-demo{'' if n == 1 else f'-{n}'}" for n in count(1))
        folder = next(path for path in map(Path, names) if not path.exists())
    elif folder.exists() and any(folder.iterdir()):
        raise FailedError(f"{folder} is not empty. Name a new folder for the demo.", 2)
    location = str(folder / "store")
    use_key_file(None)  # a key in the environment is another store's

    def show(title: str, *arguments: object) -> None:
        words = ["--store", location, *map(str, arguments)]
        click.secho(f"\n{title}", bold=True)
        click.echo(dim(safe(f"$ eventstore {' '.join(map(for_shell, words))}")))
        context.find_root().command.main(words, "eventstore", standalone_mode=False)

    def say(text: str) -> None:
        click.echo(textwrap.indent(text, "  "))

    config = {"data_dir": location, "checkpoint_interval": 0}
    click.secho("An agent builds two features, breaks a setting, and restores it.", bold=True)
    with StateManager(config) as state:
        story = work(state, folder, say)
    show("The tests failed on a timeout. Where was it mentioned?", "search", "the timeout")
    show(
        "What did the bad step change?", "diff", story.checkpoint_id, story.bad_step, "-n", "config"
    )
    show("Who did it, and was it undone?", "history", "http", "-n", "config", "--limit", 2)
    show("The past is still there:", "get", "http", "-n", "config", "--at", story.bad_step)
    click.secho(
        "\nIt tries again, and records its calls to a tool and a stand-in model.", bold=True
    )
    with StateManager(config) as state:
        record_and_replay(state, say)
    show("What did each call return?", "recording", "show", RECORDING)
    show(f"The ledger, also in {safe(str(folder / 'PROGRESS.md'))}:", "ledger", "--stdout")
    show("Is the log undamaged?", "verify")
    click.secho("\nExplore it:", bold=True)
    if sys.platform == "win32":
        click.echo(safe(f"  $env:EVENTSTORE_URL = {for_shell(location, always=True)}"))
    else:
        click.echo(safe(f"  export EVENTSTORE_URL={for_shell(location)}"))
    click.echo("  eventstore show; eventstore log; eventstore replay; eventstore ui")
