import click

from eventstore_projections import Sessions, format_summary
from eventstore_tools import _options as options
from eventstore_tools._output import print_json


@click.command("status")
@options.as_json
def command(as_json: bool) -> None:
    """Print the phase, the last session, the features and any unfinished sessions."""
    summary = Sessions(options.open_store()).summary(limit=None if as_json else 5)
    options.warn_of_git()
    if as_json:
        print_json(summary)
    else:
        click.echo(format_summary(summary))
