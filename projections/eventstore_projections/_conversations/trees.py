"""Pydantic AI's conversations: trees of entries, with a record that names the current leaf.

    $pydantic-ai/<id>    an item is a message; its ``key`` and ``parent`` are entries' ids

An entry comes after its parent. A fork gets a copy of the entries that it keeps, under the same
ids, so that every stream is whole by itself and either can be erased.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from msgspec.structs import replace

from eventstore import Event, Index, Store, stream_name
from eventstore.toolkit import first_rows
from eventstore_projections._conversations.conversation import ADDED
from eventstore_projections._conversations.revisions import KEY, SAVED, items_of, record_of
from eventstore_projections._kit.messages import Said, Status, read_messages

ROOT = "$pydantic-ai"
PARENT, IS_COPY, SCOPE = "parent", "is_copy", "scope"


def tree_stream(id: str) -> str:
    return stream_name(ROOT[1:], id)


class _Trees(Index):
    """The framework asks for an entry by its id alone, and for conversations by their scope."""

    name = "$pydantic-ai"
    prefixes = (f"{ROOT}/",)
    needs_data = False

    def rows(self, event: Event) -> Iterable[tuple[tuple[str | int, ...], Any]]:
        if event.type == ADDED and KEY in event.meta:
            yield ("entry", event.meta[KEY]), event.stream
        elif event.type == SAVED and SCOPE in event.meta:
            yield (SCOPE, event.meta[SCOPE], event.stream, event.offset), None


TREES = _Trees()


def streams_once_in(store: Store, scope: str) -> list[str]:
    return [str(row.key[2]) for row in first_rows(store, TREES, (SCOPE, scope), (SCOPE, scope))]


def history(store: Store, head: str, limit: int | None = None) -> list[Event] | None:
    """The entries up to this one, from any conversation that has them all."""
    for row in store.query(TREES, ("entry", head)):
        events = store.events_at(store.offsets(row.value, until=row.offset, reverse=True))
        line = [*islice(_ancestry(events, head), limit)]
        if len(line) == limit or (line and PARENT not in line[-1].meta):
            return line[::-1]
    return None


def _ancestry(newest_first: Iterable[Event], head: str | None) -> Iterator[Event]:
    for event in newest_first:
        if head is None:
            return
        if event.meta.get(KEY) == head:
            yield event
            head = event.meta.get(PARENT)


def sharing_with(store: Store, stream: str) -> set[str]:
    """The streams that have a copy of some of its entries, or their original."""
    entries = store.read(stream, types=ADDED, data=False)
    firsts = [it.meta[KEY] for it in entries if KEY in it.meta and PARENT not in it.meta]
    found = {row.value for id in firsts for row in store.query(TREES, ("entry", id))}
    return found - {stream}


def said_in_tree(store: Store, stream: str) -> Iterator[Said]:
    """A copy's tokens were spent in the original, and count there."""
    events = [*store.read(stream, types=ADDED)]
    record, held = record_of(store, store.last(stream)), [*items_of(store, stream, data=False)]
    statuses: dict[int, Status] = {event.offset: "abandoned" for event in held}
    head = record.data.get("head_id") if record and isinstance(record.data, dict) else None
    statuses |= {event.offset: "current" for event in _ancestry(held, head)}
    for event in events:
        for message in read_messages(event.data):
            if event.meta.get(IS_COPY):
                message = replace(message, input_tokens=0, output_tokens=0)
            yield Said(message, event.offset, event.time, statuses.get(event.offset, "removed"))
