import click

from eventstore import EventStoreError, StoreNotFoundError
from eventstore_projections import Brief
from eventstore_tools import _options as options
from eventstore_tools import _session_options as session_options


@click.command("brief")
@click.option(
    "--max-chars",
    type=options.Count(1, 1 << 30),
    default=4000,
    show_default=True,
    help="Print no more than this.",
)
@session_options.directory
def command(max_chars: int, directory: str) -> None:
    """Summarize the ledger for an agent's prompt, the most important first.

    Where there is no store, as in a new clone, it reads the files.
    """
    store = None
    options.location()  # broken settings are an error, where a store that fails is not
    try:
        store = options.open_store(create=False)
    except StoreNotFoundError:
        pass
    except EventStoreError as error:
        options.warn(f"This is from the files alone. {error}")
    click.echo(Brief(store, directory).text(max_chars), nl=False)
