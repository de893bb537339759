import click

import eventstore
from eventstore_tools import _options as options


@click.command("mcp")
def command() -> None:
    """Serve the ledger, the keys and search to an agent, over MCP.

    It speaks on standard input and output.
    """
    from eventstore_tools._mcp import make_server

    project = options.project()
    with project.open() if project else eventstore.open(options.location()) as store:
        make_server(store).run("stdio")
