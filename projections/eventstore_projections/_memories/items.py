"""A memory's events: a stream for each item, whose last event is its whole state.

    $memory/<label>/…/<key>    $MemoryPut and $MemoryRefreshed (the data is the value),
                               $MemoryDeleted, $MemoryEmbedded (the data is vectors)

Searches come in InMemoryStore's order, which an update or a refresh leaves as it is: namespaces by
their first item ever, then items by creation. For that, events hand on two offsets in their
metadata: ``first``, of the stream's first put, and ``created``, of the put that made this item.

A version's vectors are an event of their own just before it, with the same deadline. So the value
stays plain, and whatever erases the item or lets it expire takes its vectors too. No item refers
to another's vectors, even where the text is the same.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from eventstore import (
    Event,
    HistoryPrunedError,
    InvalidInputError,
    NewEvent,
    Store,
    stream_name,
    stream_parts,
)
from eventstore.toolkit import last_events
from eventstore_projections._kit.attribution import attributed
from eventstore_projections._kit.deadlines import EXPIRES_AT, has_expired

PUT, REFRESHED, DELETED = "$MemoryPut", "$MemoryRefreshed", "$MemoryDeleted"
EMBEDDED = "$MemoryEmbedded"
PREFIX = "$memory/"

Namespace = tuple[str, ...]


class Embedding(NamedTuple):
    """A version's vectors, one for each of its texts, and what made them."""

    made_by: dict[str, Any]
    vectors: list[bytes]


def stream_of(namespace: Namespace, key: str) -> str:
    if isinstance(namespace, str):
        raise InvalidInputError(f"A namespace is a tuple of labels, such as ({namespace!r:.200},).")
    return stream_name("memory", *namespace, key)


def namespace_of(event: Event) -> Namespace:
    return tuple(stream_parts(event.stream)[:-1])


def is_live(event: Event, now: datetime) -> bool:
    return event.type != DELETED and not has_expired(event, now)


def lasts(
    store: Store, streams: Iterable[str], at: int | None = None, *, data: bool = True
) -> dict[str, Event]:
    """By stream, the last put, refresh or delete.

    Vectors are last only at a point just before their put, or if that was erased alone.
    """
    found = last_events(store, streams, at, data=data)
    for stream, last in [*found.items()]:
        if last.type == EMBEDDED:
            del found[stream]
            try:
                found |= lasts(store, [stream], last.offset - 1, data=data)
            except HistoryPrunedError:
                if at is not None:
                    raise
    return found


def embeddings(store: Store, versions: Iterable[Event]) -> dict[str, Embedding]:
    """By stream, of those versions that were embedded and still have their vectors."""
    embedded = [event for event in versions if "embedded_by" in event.meta]
    offsets = [event.meta["vectors"] for event in embedded if "vectors" in event.meta]
    stored = store.events_at(offsets) if offsets else ()
    vectors: dict[int | None, list[bytes]] = {event.offset: event.data for event in stored}
    vectors[None] = []  # it had no text
    return {
        event.stream: Embedding(event.meta["embedded_by"], found)
        for event in embedded
        if (found := vectors.get(event.meta.get("vectors"))) is not None
    }


class Commit:
    """Changes to some items. Make it within ``store.atomically``: it foresees their offsets."""

    def __init__(self, store: Store, streams: Iterable[str], *, data: bool = False) -> None:
        self._store = store
        self._head = store.head
        self._events: list[NewEvent] = []
        self.now = store.now()
        self.lasts = lasts(store, streams, data=data)

    def is_last(self, event: Event) -> bool:
        return (last := self.lasts.get(event.stream)) is not None and last.offset == event.offset

    def put(
        self, stream: str, value: Mapping[str, Any], embedding: Embedding | None, **meta: Any
    ) -> None:
        last, offset = self.lasts.get(stream), self._next_offset()
        old = last.meta if last is not None and is_live(last, self.now) else {}
        own = {
            "first": offset if last is None else last.meta["first"],
            "created": old.get("created", offset),
            "created_at": old.get("created_at", self.now),
            "updated_at": self.now,
        }
        self._add(stream, PUT, dict(value), embedding, own | meta)

    def refresh(self, version: Event, embedding: Embedding | None, **meta: Any) -> None:
        """Say again what ``version`` says, with other vectors or another deadline."""
        kept = {name: value for name, value in version.meta.items() if name != "session"}
        self._add(version.stream, REFRESHED, version.data, embedding, kept | meta)

    def delete(self, stream: str) -> None:
        if (last := self.lasts.get(stream)) is not None and is_live(last, self.now):
            meta = attributed(
                self._store, first=last.meta["first"], expires_at=last.meta.get(EXPIRES_AT)
            )
            self._events.append(NewEvent(stream, DELETED, meta=meta))

    def append(self) -> list[Event]:
        return self._store.append_many(self._events, data=False)

    def _next_offset(self) -> int:
        return self._head + len(self._events) + 1

    def _add(
        self, stream: str, type: str, value: Any, embedding: Embedding | None, meta: dict[str, Any]
    ) -> None:
        meta |= {"embedded_by": embedding and embedding.made_by, "vectors": None}
        if embedding and embedding.vectors:
            meta["vectors"] = self._next_offset()
            own = attributed(self._store, expires_at=meta.get(EXPIRES_AT))
            self._events.append(NewEvent(stream, EMBEDDED, embedding.vectors, meta=own))
        self._events.append(NewEvent(stream, type, value, meta=attributed(self._store, **meta)))
