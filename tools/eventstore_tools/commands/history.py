from itertools import chain, pairwise

import click

from eventstore_projections import Keys, diff_changes
from eventstore_projections.kinds import select
from eventstore_tools import _options as options
from eventstore_tools._changes import (
    as_dict,
    change_heading,
    changes_as_json,
    field_lines,
    print_lines,
)
from eventstore_tools._output import FailedError, dim, print_json_array


@click.command("history")
@click.argument("key")
@options.namespace
@click.option("--limit", type=options.Count(1), help="Only the last so many changes.")
@options.full
@options.as_json
def command(key: str, namespace: str, limit: int | None, full: bool, as_json: bool) -> None:
    """Show who changed a key, when, and how."""
    keys = Keys(options.open_store())
    if not select(keys.store, key=key, namespace=namespace):
        raise FailedError(f"There has been no key {key!r} in the namespace {namespace!r}.")
    if limit is None:
        changes = chain([None], keys.history(key, namespace))
    else:
        last = [*keys.history(key, namespace, reverse=True, limit=limit + 1), None]
        changes = chain(reversed(last[: limit + 1]))
    steps = ((old, new) for old, new in pairwise(changes) if new is not None)
    if as_json:
        print_json_array(
            as_dict(new) | {"changes": changes_as_json(diff_changes(old, new))}
            for old, new in steps
        )
        return
    for old, new in steps:
        if new.version > (old.version if old else 0) + 1:
            click.echo(dim("        (versions before this one were removed)"))
        click.echo(change_heading(new))
        print_lines("      " + line for line in field_lines(diff_changes(old, new), full=full))
