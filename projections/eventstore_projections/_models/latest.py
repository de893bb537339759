"""An accumulator's latest state, kept in the store's cache so that a call costs what is new.

The state is checked against the log at each use, since any process may have appended or erased,
and the transaction in which it was read may have been abandoned. It is marked with the last event
that it took in, of its stream or of the removals. A hash covers the whole log before it, so while
the mark is still there, only the later events of those two streams can matter.

The state grows in place, under a lock, and leaves only as a copy. The store is never called under
that lock, because a thread that waits for it may be inside a transaction.
"""

from __future__ import annotations

import threading
from collections.abc import Collection, Hashable
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from eventstore import Event, EventStoreError, HistoryPrunedError, InvalidValueError, Store
from eventstore.toolkit import REMOVALS_STREAM, CacheSection, cache_section
from eventstore_projections._models.copies import copied, size_of
from eventstore_projections._models.fold import ACCUMULATED, Fold, State

_ATTEMPTS = 100  # each but the last was overtaken by another thread
_LOCK_SECONDS = 5  # after a fork, or in a signal handler, its holder never lets go
_BYTES_PER_STORED_BYTE = 8
_LEAST_UPDATE_BYTES = 128


class _Entry:
    def __init__(self, state: State, mark: Event | None, last: Event | None) -> None:
        self.state = state
        self.place: tuple[Event, Event | None] | None = None if mark is None else (mark, last)
        """The mark, and the stream's last event up to it; ``None`` while the state is changing."""
        self.lock = threading.Lock()
        self.size_bytes = self._measured_bytes = size_of(state)

    def grow(self, stored_bytes: int) -> None:
        """A guess, which is put right each time that it has doubled."""
        self.size_bytes += _BYTES_PER_STORED_BYTE * stored_bytes
        if self.size_bytes > 2 * self._measured_bytes:
            self.size_bytes = self._measured_bytes = size_of(self.state)

    def copy(self, names: Collection[str] | None) -> State:
        return {
            name: copied(held) if names is None or name in names else None
            for name, held in self.state.items()
        }


_sections: WeakKeyDictionary[Store, CacheSection[Any]] = WeakKeyDictionary()


class Latest:
    def __init__(self, store: Store, fold: Fold) -> None:
        self._store, self._fold = store, fold
        (self._stream,) = fold.streams
        self._followed = [self._stream, REMOVALS_STREAM]
        # The schema too: another model of the same shape has classes of its own.
        self._key: Hashable = fold.name, fold.version, fold.schema
        self._cached = _sections.get(store) or _sections.setdefault(store, cache_section(store))

    def mark(self) -> Event | None:
        """While this stays the same, so does the state."""
        return next(self._store.read(self._followed, reverse=True, limit=1, data=False), None)

    def read(self, names: Collection[str] | None = None) -> tuple[State, Event | None]:
        """The state and its mark. Fields other than ``names``, if given, are there as ``None``."""
        for _ in range(_ATTEMPTS):
            entry = self._cached.get(self._key)
            if entry is None or not entry.lock.acquire(timeout=_LOCK_SECONDS):
                break
            try:
                place = entry.place
            finally:
                entry.lock.release()
            if place is None or (news := self._news(*place)) is None:
                break
            with entry.lock, suppress(InvalidValueError):  # a replay names the event at fault
                if entry.place is place:
                    mark = self._take_in(entry, place[0], place[1], news)
                    return entry.copy(names), mark
        return self._load(names)

    def snapshot_if_due(self, update: Event) -> None:
        """For the next process. One costs as much as the state, so a large state gets few.

        It is asked after each ``snapshot_every`` updates. Until this process has weighed the state,
        it goes by the stream's age.
        """
        key, every, version = (self._key, "covered"), self._fold.snapshot_every, update.version
        if (covered := self._cached.get(key)) is not None and version in covered:
            return
        if covered is None and version % (every << max(0, (version // every).bit_length() - 2)):
            return
        with suppress(EventStoreError):  # the update stands, and a read will say what is wrong
            state_bytes = size_of(self._store.project(self._fold))
            update_bytes = _LEAST_UPDATE_BYTES + _BYTES_PER_STORED_BYTE * update.size_bytes
            self._cached.put(key, range(version, version + state_bytes // update_bytes), 0)

    def _load(self, names: Collection[str] | None) -> tuple[State, Event | None]:
        store, mark = self._store, self.mark()
        offset = 0 if mark is None else mark.offset
        last = store.last(self._stream, offset, data=False)
        state = store.project(self._fold)  # which may save a snapshot, unlike a read at a point
        if self.mark() != mark:
            state = store.project(self._fold, offset)
        entry = _Entry(state, mark, last)
        state = entry.copy(names)
        if mark is not None:
            self._cached.put(self._key, entry, entry.size_bytes)
        return state, mark

    def _news(self, mark: Event, last: Event | None) -> list[Event] | None:
        """The events after the mark; ``None`` if some that came before are no longer there."""
        store = self._store
        since = list(store.read(self._followed, after=mark.offset - 1, data=False))
        if not since or since[0].hash != mark.hash:
            return None
        if len(since) == 1:
            return []
        news = list(store.events_at(event.offset for event in since[1:]))
        removal = store.last(REMOVALS_STREAM, data=False)
        if removal is not None and removal.offset > since[-1].offset:
            return self._news(mark, last)  # it came meanwhile, and may have left a part unread
        runs = [event.data["runs"] for event in news if event.stream == REMOVALS_STREAM]
        if runs := [each for each in runs if each]:
            first, final = min(each[0] + 1 for each in runs), max(map(sum, runs))
            if last is not None and not self._is_whole(first, final, last):
                return None
        return news

    def _is_whole(self, first: int, final: int, last: Event) -> bool:
        """Whether the stream, up to ``last``, lacks no version between these two offsets."""
        if first > last.offset:
            return True
        store, stream = self._store, self._stream
        with suppress(HistoryPrunedError):
            before = store.last(stream, first - 1, data=False)
            after = min(final, last.offset - 1)
            for beyond in store.read(stream, after=after, until=last.offset, limit=1, data=False):
                offsets = store.offsets(stream, after=first - 1, until=beyond.offset)
                return sum(1 for _ in offsets) == beyond.version - (before.version if before else 0)
        return False

    def _take_in(self, entry: _Entry, mark: Event, last: Event | None, news: list[Event]) -> Event:
        if not news:
            return mark
        entry.place = None
        for event in news:
            if event.stream == self._stream:
                last = event
                if event.type == ACCUMULATED:
                    entry.state = self._fold.apply(entry.state, event)
                    entry.grow(event.size_bytes)
        entry.place = news[-1], last
        self._cached.put(self._key, entry, entry.size_bytes)
        return news[-1]
