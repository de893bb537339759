from typing import Any

import click

from eventstore import Point
from eventstore_projections import Keys
from eventstore_tools import _options as options
from eventstore_tools._changes import report_pruned
from eventstore_tools._output import brief, print_json, print_table, when


@click.command("show")
@options.any_namespace
@options.at
@options.as_json
def command(namespace: str | None, at: Point | None, as_json: bool) -> None:
    """Show the state, now or at a point.

    With --json it is an object of namespaces; with -n too, one object of that namespace's own keys.
    """
    keys = Keys(options.open_store())
    if as_json and namespace is not None:
        print_json(keys.as_dict(namespace, at))
    elif as_json:
        state: dict[str, dict[str, Any]] = {}
        for change in keys.current(at=at):
            state.setdefault(change.namespace, {})[change.key] = change.value
        print_json(state)
    elif rows := [
        (change.namespace, change.key, change.offset, when(change.time), brief(change.value, 60))
        for change in keys.current(namespace, at, on_pruned=report_pruned)
    ]:
        print_table(["Namespace", "Key", "Offset", "Saved (UTC)", "Value"], rows)
    else:
        click.echo("There are no keys.", err=True)
