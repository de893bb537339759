"""The indexes of the threads that were used lately, kept in the store's cache.

Other processes write too, so a cached index may be behind. ``get`` brings it up to date, at the
cost of what is new. ``peek`` gives it as it is, for a caller whose commit checks what it relies on.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from eventstore import Event, Store, UnknownPointError
from eventstore.toolkit import (
    REMOVALS_STREAM,
    CacheSection,
    after_fork,
    cache_section,
    read_together,
    removed_since,
    store_local,
)
from eventstore_projections.threads import _events as events
from eventstore_projections.threads._index import ThreadIndex

T = TypeVar("T")

_INDEX_BYTES, _EVENT_BYTES = 2500, 280  # about what an empty index takes, and each event adds
_MAX_EARLY = 64
_OFFSETS_PER_REMOVAL = 8  # listing so many offsets costs about as much as reading one removal


class Tracked:
    """An index, and what it takes to tell whether it is current."""

    def __init__(self, store: Store, stream: str) -> None:
        self.removal = store.last(REMOVALS_STREAM, data=False)
        self.index = ThreadIndex.read(store, stream)
        self.is_tentative = store.in_transaction
        """Whether it may hold events of a transaction that was then abandoned."""
        self.early: dict[int, Event] = {}
        """By version: our own events, whose predecessors have yet to be handed in."""

    def news(self) -> list[Event] | None:
        """The events since its last; ``None`` if some that it holds are no longer in the log."""
        index, store = self.index, self.index.store
        if (last := index.last) is None:
            return None
        newest, removal = (store.last(it, data=False) for it in (index.stream, REMOVALS_STREAM))
        if newest is not None and newest.hash == last.hash:
            tail = [last]
        else:
            tail = list(store.read(index.stream, after=last.offset - 1, data=False))
        if not tail or tail[0].hash != last.hash or self._lost_events(last, removal):
            return None
        if any(event.type == events.EXPIRED for event in tail[1:]):
            return None
        self.removal = removal
        return tail[1:]

    def _lost_events(self, last: Event, removal: Event | None) -> bool:
        index, seen = self.index, self.removal
        if removal == seen:
            return False
        count = (removal.version if removal else 0) - (seen.version if seen else 0)
        if not self.is_tentative and 0 < count <= len(index.offsets) // _OFFSETS_PER_REMOVAL:
            return bool(removed_since(index.store, index.offsets, seen.offset if seen else 0))
        remaining = list(index.store.offsets(index.stream, until=last.offset))
        return remaining[-1:] != [last.offset] or remaining != index.offsets[: len(remaining)]


class ThreadIndexes:
    @classmethod
    def of(cls, store: Store) -> ThreadIndexes:
        return store_local(store, cls, partial(cls, store))

    def __init__(self, store: Store) -> None:
        self._store = store
        self._cached: CacheSection[Tracked] = cache_section(store)
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()  # never held while the store is called
        self._cached.clear()  # after a fork, one may be half way through an update

    def peek(self, stream: str) -> ThreadIndex | None:
        tracked = self._cached.get(stream)
        return None if tracked is None or tracked.is_tentative else tracked.index

    def get(self, stream: str) -> ThreadIndex:
        return self.read(stream, lambda index: index)

    def read(self, stream: str, work: Callable[[ThreadIndex], T]) -> T:
        """Run ``work`` on the current index. Both see the log at one moment."""
        is_writing = self._store.in_transaction
        with suppress(UnknownPointError):  # another thread has taken the index past that moment
            return read_together(self._store, lambda: work(self._current(stream, is_writing)))
        return read_together(self._store, lambda: work(ThreadIndex.read(self._store, stream)))

    def _current(self, stream: str, is_writing: bool) -> ThreadIndex:
        tracked = self._cached.get(stream)
        if tracked is None or (news := tracked.news()) is None:
            tracked = Tracked(self._store, stream)
        else:
            with self._lock:
                tracked.is_tentative |= is_writing and bool(news)
                for event in news:
                    if event.offset > tracked.index.offsets[-1]:
                        tracked.index.apply(event)
                tracked.early.clear()
        tracked.is_tentative &= is_writing
        self._keep(tracked)
        return tracked.index

    def committed(self, appended: list[Event]) -> None:
        """Take in events that we have appended to one thread, so that they need not be read."""
        if (tracked := self._cached.get(appended[0].stream)) is None or tracked.is_tentative:
            return
        with self._lock:
            index = tracked.index
            tracked.early.update((e.version, e) for e in appended if e.version > index.version)
            while event := tracked.early.pop(index.version + 1, None):
                index.apply(event)
        if len(tracked.early) > len(index.offsets) + _MAX_EARLY:  # another writer has come between
            self._cached.discard(index.stream)
        elif not len(index.offsets) % 64:
            self._keep(tracked)

    def _keep(self, tracked: Tracked) -> None:
        size_bytes = _INDEX_BYTES + _EVENT_BYTES * len(tracked.index.offsets)
        self._cached.put(tracked.index.stream, tracked, size_bytes)
