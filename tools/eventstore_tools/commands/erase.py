from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from eventstore import Removal, Store, stream_name
from eventstore_projections import Episodes, Introspections, Keys, Sessions, list_archives
from eventstore_projections._for_tools import session_streams, streams_of
from eventstore_tools import _options as options
from eventstore_tools._output import FailedError, brief, count, safe

_NAMES_SHOWN = 20


@click.command("erase", short_help="Make something as if it never was.")
@click.argument("stream", required=False)
@click.option("--key", help="A key, with all its history.")
@click.option("-n", "--namespace", help="The key's namespace; alone, it and all below it.")
@click.option("--thread", help="A LangGraph thread.")
@click.option("--session", help="A session's task, metadata and result.")
@options.criteria("--episodes", help="The episodes that match. Repeatable.")
@options.criteria("--introspections", help="The introspection records that match. Repeatable.")
@click.option("--reason", default="request", help="Stays in the log for good: name nobody.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
def command(reason: str, yes: bool, **target: Any) -> None:
    """Make a stream, a key, a namespace, a thread, a session or episodes as if they never were.

    No restore brings them back. Run `compact` afterwards to take the bytes off the disk. A VALUE is
    read as JSON if it can be, so the text 42 is written '"42"'.
    """
    target = {name: value for name, value in target.items() if value not in (None, {})}
    if len(target) != 1 and target.keys() != {"key", "namespace"}:
        raise click.UsageError("Name one thing to erase.")
    store = options.open_store(write=True)
    names, erase = _choose(store, **target)
    events = erase(dry_run=True).events
    if not events and not names:
        raise FailedError("Nothing matches, so nothing was erased.")
    click.echo(f"This erases {count(events, 'event')}, for good, of:")
    for name in names[:_NAMES_SHOWN]:
        click.echo(f"  {safe(name)}")
    if len(names) > _NAMES_SHOWN:
        click.echo(f"  and {len(names) - _NAMES_SHOWN:,} more")
    if not yes:
        click.confirm("Erase them?", abort=True)
    click.echo(f"Erased {count(erase(reason=reason).events, 'event')}.")
    click.echo(
        "Their bytes stay in the store's files until `eventstore compact`. Out of reach are:"
    )
    for place in _out_of_reach(store):
        click.echo(f"  {safe(place)}")
    if "session" in target:
        click.echo("  the session's id, in the metadata of what it wrote")


def _choose(store: Store, **target: Any) -> tuple[list[str], Callable[..., Removal]]:
    """What will go, and the function that erases."""
    keys = Keys(store)
    match target:
        case {"key": key}:
            namespace = target.get("namespace", "default")
            return [*streams_of(store, key, namespace)], partial(keys.erase, key, namespace)
        case {"namespace": namespace}:
            return [*streams_of(store, None, namespace)], partial(keys.erase_namespace, namespace)
        case {"episodes": criteria}:
            return _describe(Episodes(store), criteria), partial(Episodes(store).erase, criteria)
        case {"introspections": criteria}:
            notes = Introspections(store)
            return _describe(notes, criteria), partial(notes.erase, criteria)
        case {"session": id}:
            return session_streams(store, id), partial(Sessions(store).erase, id)
        case {"thread": thread_id}:
            stream = stream_name("thread", thread_id)
        case _:
            stream = target["stream"]
    return [stream] if store.version(stream) else [], partial(store.erase, stream)


def _describe(records: Episodes, criteria: dict[str, Any]) -> list[str]:
    found = records.matching(criteria, archived=True)
    return [f"{record['timestamp']}  {brief(record['data'])}" for record in found]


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
