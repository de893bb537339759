import sys
from datetime import timedelta

import click

from eventstore_projections import FileContentError, Keys, parse_json
from eventstore_tools import _options as options
from eventstore_tools._output import FailedError


@click.command("set", context_settings={"ignore_unknown_options": True})  # -1 is a value
@click.argument("key")
@click.argument("text", metavar="JSON")
@options.namespace
@click.option("--ttl", type=options.DURATION, help="Keep it only so long, such as 90 or 10m.")
def command(key: str, text: str, namespace: str, ttl: timedelta | None) -> None:
    """Save a value under a key. With - for JSON, read it from standard input."""
    try:
        value = parse_json(sys.stdin.buffer.read() if text == "-" else text, "The value")
    except FileContentError as error:
        raise FailedError(f"""{error} Text needs JSON's quotes: '"like this"'.""", 2) from error
    options.write(lambda store: Keys(store).save(key, value, namespace, ttl=ttl))
    if namespace == "agent":
        options.warn_of_git()
