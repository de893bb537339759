from pathlib import Path
from typing import Any

import click

from eventstore import Store
from eventstore_projections import list_archives
from eventstore_projections.kinds import Selection, all_kinds, select
from eventstore_tools import _options as options
from eventstore_tools._output import FailedError, brief, count, safe

_NAMES_SHOWN = 20


def _selector_options(command: options.F) -> options.F:
    """An option for each selector of each kind."""
    for selector in reversed([selector for kind in all_kinds() for selector in kind.selectors]):
        flag = options.flag_of(selector.name)
        if selector.takes_criteria:
            option = options.criteria(flag, help=f"{selector.help} Repeatable.")
        else:
            option = click.option(*filter(None, [selector.short, flag]), help=selector.help)
        command = option(command)
    return command


@click.command("erase", short_help="Make something as if it never was.")
@click.argument("stream", required=False)
@_selector_options
@click.option("--reason", default="request", help="Stays in the log for good: name nobody.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
def command(stream: str | None, reason: str, yes: bool, **selectors: Any) -> None:
    """Make a stream, or what the options name, as if it never was.

    No restore brings it back. Run `compact` afterwards to take the bytes off the disk. A VALUE is
    read as JSON if it can be, so the text 42 is written '"42"'.
    """
    given = {name: value for name, value in selectors.items() if value not in (None, {})}
    kinds = [kind for kind in all_kinds() if any(it.name in given for it in kind.selectors)]
    if len(kinds) + (stream is not None) != 1:
        raise click.UsageError("Name one thing to erase.")
    store = options.open_store(write=True)

    def find() -> Selection:
        if stream is None:
            return select(store, **given)
        return Selection([stream] if store.version(stream) else [])

    if not (found := find()):
        raise FailedError("Nothing matches, so nothing was erased.")
    events = found.erase(store, dry_run=True).events
    click.echo(f"This erases {count(events, 'event')}, for good, of:")
    _list(store, found)
    if not yes:
        click.confirm("Erase them?", abort=True)
    removal = store.atomically(lambda: find().erase(store, reason=reason))
    click.echo(f"Erased {count(removal.events, 'event')}.")
    click.echo(
        "Their bytes stay in the store's files until `eventstore compact`. Out of reach are:"
    )
    for place in [*_out_of_reach(store), *found.traces]:
        click.echo(f"  {safe(place)}")


def _list(store: Store, found: Selection) -> None:
    events = store.events_at(found.offsets[:_NAMES_SHOWN])
    names = [*found.streams, *(f"{e.time.isoformat()}  {brief(e.data)}" for e in events)]
    for name in names[:_NAMES_SHOWN]:
        click.echo(f"  {safe(name)}")
    if (more := len(found.streams) + len(found.offsets) - _NAMES_SHOWN) > 0:
        click.echo(f"  and {more:,} more")


def _out_of_reach(store: Store) -> list[str]:
    places = ["each backup, until `backup` runs on it again and it is compacted", "exports"]
    places += [f"the archive {location}" for location in list_archives(store)]
    places.append("PROGRESS.md and STATE.json wherever they were written; see `ledger --check`")
    folder = Path(store.location)
    files = [
        *folder.glob("state.json*"),
        *folder.glob("episodes.json*"),
        *folder.glob("checkpoints"),
    ]
    return places + [str(file) for file in files]
