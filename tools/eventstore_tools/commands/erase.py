from itertools import chain, islice
from pathlib import Path
from typing import Any

import click

from eventstore import Store
from eventstore_projections import list_archives
from eventstore_projections.kinds import Selection
from eventstore_tools import _options as options
from eventstore_tools._output import brief, count, safe
from eventstore_tools._selection import selected, selection_options

_NAMES_SHOWN = 20


@click.command("erase", short_help="Remove something for good, with all of its history.")
@click.argument("name", metavar="[STREAM]", required=False)
@selection_options
@click.option("--reason", default="request", help="Stays in the log for good: name nobody.")
@click.option("--dry-run", is_flag=True, help="Only show what would go.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
def command(name: str | None, reason: str, dry_run: bool, yes: bool, **selectors: Any) -> None:
    """Remove a stream and all that the options name, with all history, in one commit.

    No restore brings it back. Run `compact` afterwards to take the bytes off the disk. A VALUE is
    read as JSON if it can be, so the text 42 is written '"42"'.
    """
    if name is not None:
        selectors["stream"] += (name,)
    if not any(selectors.values()):
        raise click.UsageError("Name something to erase.")
    store = options.open_store(write=not dry_run)

    def find(quietly: bool = False) -> Selection:
        return selected(store, selectors, quietly=quietly) or Selection()

    found = find()
    events = count(found.erase(store, dry_run=True).events, "event")
    click.echo(f"This {'would erase' if dry_run else 'erases'} {events}, for good, of:")
    _list(store, found, None if dry_run else _NAMES_SHOWN)
    if dry_run:
        for trace in found.traces:
            click.echo(f"It would leave {safe(trace)}")
        return
    if not yes:
        click.confirm("Erase them?", abort=True)
    removal = store.atomically(lambda: find(quietly=True).erase(store, reason=reason))
    click.echo(f"Erased {count(removal.events, 'event')}.")
    click.echo(
        "Their bytes stay in the store's files until `eventstore compact`. Out of reach are:"
    )
    for place in [*_out_of_reach(store), *found.traces]:
        click.echo(f"  {safe(place)}")


def _list(store: Store, found: Selection, most: int | None) -> None:
    events = (f"{e.time.isoformat()}  {brief(e.data)}" for e in store.events_at(found.offsets))
    for name in islice(chain(found.streams, events), most):
        click.echo(f"  {safe(name)}")
    if most and (more := len(found.streams) + len(found.offsets) - most) > 0:
        click.echo(f"  and {more:,} more, which --dry-run lists")


def _out_of_reach(store: Store) -> list[str]:
    places = ["each backup, until `backup` runs on it again and it is compacted", "exports"]
    places += [f"the archive {location}" for location in list_archives(store)]
    places.append("PROGRESS.md and STATE.json wherever they were written; see `ledger --check`")
    if store.streams("$persistence/"):
        places.append("each PersistenceLayer until its program runs again, and episodes in one")
    folder = Path(store.location)
    files = [
        *folder.glob("state.json*"),
        *folder.glob("episodes.json*"),
        *folder.glob("checkpoints"),
    ]
    return places + [str(file) for file in files]
