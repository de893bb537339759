from collections import Counter

import click

from eventstore import Point, Store
from eventstore.toolkit import RESERVED_PREFIX
from eventstore_projections import Keys, diff_changes
from eventstore_projections.kinds import kind_of
from eventstore_tools import _options as options
from eventstore_tools._changes import (
    changes_as_json,
    field_lines,
    key_name,
    print_lines,
    report_pruned,
)
from eventstore_tools._output import count, print_json_array, safe

_NAMES_SHOWN = 5


@click.command("diff")
@click.argument("before", metavar="POINT", type=options.POINT)
@click.argument("after", metavar="[POINT]", type=options.POINT, required=False)
@options.any_namespace
@options.full
@options.as_json
def command(
    before: Point, after: Point | None, namespace: str | None, full: bool, as_json: bool
) -> None:
    """Show how the keys differ between two points, or between one and now.

    Other events between them are counted on stderr.
    """
    store, pruned = options.open_store(), []

    def on_pruned(*name: str) -> None:
        pruned.append(name)
        report_pruned(*name)

    found = Keys(store).diff(before, after, namespace, on_pruned=None if as_json else on_pruned)
    differences = [(it.namespace, it.key, diff_changes(it.before, it.after)) for it in found]
    others = _other_events(store, before, after) if namespace is None else None
    if as_json:
        print_json_array(
            {"namespace": name, "key": key, "changes": changes_as_json(changes)}
            for name, key, changes in differences
        )
    elif differences:
        for name, key, changes in differences:
            click.secho(key_name(name, key), bold=True)
            print_lines(field_lines(changes, full=full))
    elif others or pruned or namespace is not None:
        where = "" if namespace is None else f" of {safe(namespace)}"
        click.echo(f"No {'other key' if pruned else 'key'}{where} differs.", err=True)
    else:
        click.echo("No difference was found.", err=True)
    if others:
        click.echo(others, err=True)


def _other_events(store: Store, before: Point, after: Point | None) -> str | None:
    """What happened between the points to anything but keys, in words."""
    low, high = sorted(store.head if at is None else store.offset_at(at) for at in (before, after))
    streams = Counter(event.stream for event in store.read(after=low, until=high, data=False))
    counts: Counter[str] = Counter()
    for stream, events in streams.items():
        kind = kind_of(stream)
        if not stream.startswith(RESERVED_PREFIX) and (kind is None or kind.name != "key"):
            counts[safe(f"{stream!r:.60}") if kind is None else kind.plural] += events
    if not counts:
        return None
    names = [f"{events:,} in {name}" for name, events in counts.most_common(_NAMES_SHOWN)]
    return (
        f"Not compared: {count(counts.total(), 'event')} outside the keys "
        f"({', '.join(names)}{', …' * (len(counts) > _NAMES_SHOWN)}). "
        f"See `eventstore log --after {low} --until {high}`."
    )
