import threading
import webbrowser
from contextlib import suppress

import click

from eventstore_tools import _options as options
from eventstore_tools._output import dim, safe


@click.command("ui")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="Default: any free port.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def command(port: int, no_browser: bool) -> None:
    """Browse the store in a web page. It only reads, and only this machine can reach it."""
    from eventstore_tools.ui._server import Server

    store = options.open_store()
    with Server(store, port, options.location()) as server, suppress(KeyboardInterrupt):
        click.echo(server.address)
        click.echo(dim(safe(f"Reading {store.location}. Press Ctrl+C to stop.")), err=True)
        if not no_browser:  # a text browser would not return until it had the page
            threading.Thread(target=webbrowser.open, args=[server.address], daemon=True).start()
        server.run()
