"""Conversations that have a record beside their items: a state, a summary or a head.

    $ItemAdded             the data is the item; ``key`` in the metadata, if it has one
    $ConversationSaved     the data is the record, whole. It ends every commit
    $ItemsCleared          retention dropped the conversation, but had to spare some of it

Since the record comes last, it costs one seek, and a list of conversations one scan. A write reads
the record, plans the next, and appends on the condition that the stream is as it was. So it shares
its commit with others and holds no thread meanwhile. If it loses a race, it plans again.

An item that is delivered twice is stored once. To look for its key before each write would cost
the conversation's length, so the key goes into the event's id, and the commit finds the repeat.
The log then skips that event, the record does not get the version that it expects, and the whole
write is refused. Only then are the keys read. Ids also hold ``since``, the offset at which the
conversation was last cleared, so that an event which retention spared does not count as a repeat.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from blake3 import blake3

from eventstore import DuplicateIdError, Event, NewEvent, Store, VersionConflictError
from eventstore.toolkit import (
    IN_A_THREAD,
    Aio,
    Condition,
    Steps,
    append_if,
    read_together,
    stepwise,
    store_local,
)
from eventstore_projections._conversations.conversation import ADDED, CLEARED
from eventstore_projections._kit.attribution import attributed

T = TypeVar("T")
U = TypeVar("U")

SAVED = "$ConversationSaved"
KEY = "key"
IS_NEWS = "is_news"
"""Marks a record that says something which no earlier event did, so that search reads it."""


class Item(NamedTuple):
    data: Any
    key: str | None
    meta: Mapping[str, Any] = {}


class Revision(NamedTuple):
    record: Any
    items: Sequence[Item] = ()
    meta: Mapping[str, Any] = {}
    elsewhere: Sequence[NewEvent] = ()
    """Events of other streams, for the same commit."""


def _newest_first(store: Store, stream: str, type: str, data: bool = True) -> Iterator[Event]:
    events = store.read(stream, types=(type, CLEARED), reverse=True, data=data)
    return takewhile(lambda event: event.type != CLEARED, events)


def items_of(store: Store, stream: str, *, data: bool = True) -> Iterator[Event]:
    """Newest first."""
    return _newest_first(store, stream, ADDED, data)


def record_of(store: Store, last: Event | None) -> Event | None:
    """The record of the stream that ends so. It is not the last event if that has been erased."""
    if last is None or last.type == SAVED:
        return last
    return next(_newest_first(store, last.stream, SAVED), None)


def records_of(store: Store, lasts: Iterable[Event]) -> list[Event]:
    return [record for last in lasts if (record := record_of(store, last))]


class Current:
    """A conversation, as a write finds it."""

    def __init__(self, store: Store, stream: str) -> None:
        self._store, self.stream = store, stream
        self.version, last = read_together(
            store, lambda: (store.version(stream), store.last(stream))
        )
        self.record = record_of(store, last)
        self.condition = Condition(stream, self.version, None, [last.offset] if last else ())
        self.since: int = self.record.meta.get("since", 0) if self.record else 0
        if last and not self.record:
            ends = store.read(stream, types=CLEARED, reverse=True)
            self.since = next((event.offset for event in ends), 0)
        self.has_repeats = False
        """Whether a commit has found that some of the items are here already."""
        self._keys: set[str] | None = None

    @property
    def keys(self) -> set[str]:
        """This costs the conversation's length."""
        if self._keys is None:  # in Python 3.11, a cached_property would lock out all others
            items = items_of(self._store, self.stream, data=False)
            self._keys = {event.meta[KEY] for event in items if KEY in event.meta}
        return self._keys

    def unseen(self, items: Iterable[Item]) -> list[Item]:
        """Without repeats among themselves, nor those that are known to be here."""
        seen, found = set(self.keys if self.has_repeats else ()), []
        for item in items:
            if item.key not in seen:
                found.append(item)
            if item.key is not None:
                seen.add(item.key)
        return found


Plan = Callable[[Current], Revision | None]


class _Calls:
    def __init__(self, store: Store) -> None:
        self._store = store

    @stepwise
    def revise(self, stream: str, plan: Plan) -> Steps[Event | None]:
        yield IN_A_THREAD
        current = Current(self._store, stream)
        while (revision := plan(current)) is not None:
            events = self._events(current, revision)
            try:
                return (yield from append_if(self._store, events, current.condition))[-1]
            except (VersionConflictError, DuplicateIdError):
                yield IN_A_THREAD
                again = Current(self._store, stream)
                is_unchanged = again.condition == current.condition
                if is_unchanged and current.has_repeats:
                    raise
                again.has_repeats = is_unchanged or current.has_repeats
                current = again
        return None

    def _events(self, current: Current, revision: Revision) -> list[NewEvent]:
        stream, since, events = current.stream, current.since, [*revision.elsewhere]
        for data, key, meta in revision.items:
            id = None if key is None else digest(stream, since, key)
            meta = attributed(self._store, meta, key=key)
            events.append(NewEvent(stream, ADDED, data, meta=meta, id=id))
        meta = attributed(self._store, revision.meta, since=since or None)
        version = current.version + len(revision.items)
        return [
            *events,
            NewEvent(stream, SAVED, revision.record, meta=meta, expected_version=version),
        ]

    def read(self, work: Callable[[], T], then: Callable[[T], U]) -> U:
        return then(read_together(self._store, work))


def digest(*values: Any) -> str:
    return blake3(ascii(values).encode()).hexdigest(16)


async def revise(store: Store, stream: str, plan: Plan) -> Event | None:
    """Append what ``plan`` returns, and return the record's event, without its data.

    ``plan`` runs in a worker thread, under no lock, and may be run again.
    """
    saved: Event | None = await Aio(_Calls(store)).revise(stream, plan)
    return saved


async def read(store: Store, work: Callable[[], T], then: Callable[[T], U]) -> U:
    """In a worker thread: ``work`` sees one moment, and ``then`` makes the answer of its result."""
    found: U = await Aio(_Calls(store)).read(work, then)
    return found


async def in_turn(store: Store, stream: str, work: Callable[[], Awaitable[T]]) -> T:
    """Run ``work`` after this loop's earlier work on the stream, and to its end.

    If the caller is cancelled it stops waiting, but the next in line still waits for the write.
    """
    import asyncio

    locks: WeakValueDictionary[object, asyncio.Lock]
    locks = store_local(store, in_turn, WeakValueDictionary)
    lock = locks.setdefault((asyncio.get_running_loop(), stream), asyncio.Lock())

    async def take_turn() -> T:
        async with lock:
            return await work()

    return await asyncio.shield(take_turn())
