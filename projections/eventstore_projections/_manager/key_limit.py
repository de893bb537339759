"""``memory_limits.max_state_keys``."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime

from eventstore import Event, NewEvent, Store
from eventstore.toolkit import REMOVALS_STREAM, removed_since
from eventstore_projections._errors import StateError
from eventstore_projections._keys.events import PREFIX, SAVED, is_live
from eventstore_projections._kit.deadlines import deadline_of
from eventstore_projections._manager.writes import Guard


class KeyLimit(Guard):
    """Refuses a save of one key more.

    It reads all keys once, when the log is first long enough to hold so many. From then on it reads
    only what is new.
    """

    def __init__(self, store: Store, limit: int) -> None:
        self._store = store
        self._limit = limit
        self._census: _Census | None = None
        self._is_prepared = False

    def prepare(self) -> None:
        if not self._is_prepared and self._store.head >= self._limit:
            self._is_prepared = True
            self._census = _Census(self._store)

    def admit(self, save: NewEvent, unwritten: Mapping[str, NewEvent]) -> None:
        store = self._store
        if store.head + len(unwritten) < self._limit:  # an event adds one key at most
            return
        last, now = unwritten.get(save.stream) or store.last(save.stream, data=False), store.now()
        if last is not None and is_live(last, now):
            return
        census, self._census = self._census, None  # until it is whole again
        if census is None or not census.catch_up():
            census = _Census(store)
        if len(census.saved) + len(unwritten) >= self._limit:
            census.drop_expired(now)
        count = len(census.saved) - len(census.saved.intersection(unwritten))
        self._census = census
        if count + sum(is_live(new, now) for new in unwritten.values()) >= self._limit:
            raise StateError(
                f"There are {self._limit} keys already. Delete one, or raise "
                "memory_limits.max_state_keys."
            )


class _Census:
    """The streams of keys whose last event is a save."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.saved: set[str] = set()
        self._deadlines: dict[str, datetime] = {}
        self._last_offsets: dict[str, int] = {}
        self._head = store.head
        self._head_hash = self._hash_at(self._head)
        self._note(store.latest(PREFIX, self._head, data=False, on_pruned=lambda _: None))

    def _hash_at(self, offset: int) -> str | None:
        found = self._store.read(after=max(offset - 1, 0), until=offset, data=False)
        return next((event.hash for event in found), None)

    def catch_up(self) -> bool:
        """False if it holds events of a transaction that was abandoned."""
        store, head = self._store, self._store.head
        if self._hash_at(self._head) != self._head_hash:
            return False
        if any(store.offsets(REMOVALS_STREAM, after=self._head)):
            streams = {offset: stream for stream, offset in self._last_offsets.items()}
            for offset in removed_since(store, sorted(streams), self._head):
                self._forget(streams[offset])
                self._note(filter(None, [store.last(streams[offset], data=False)]))
        self._note(store.read(prefix=PREFIX, after=self._head, until=head, data=False))
        self._head, self._head_hash = head, self._hash_at(head)
        return True

    def drop_expired(self, now: datetime) -> None:
        for stream in [stream for stream, end in self._deadlines.items() if end <= now]:
            self.saved.discard(stream)
            del self._deadlines[stream]

    def _forget(self, stream: str) -> None:
        self.saved.discard(stream)
        self._deadlines.pop(stream, None)
        self._last_offsets.pop(stream, None)

    def _note(self, events: Iterable[Event]) -> None:
        for event in events:
            self._forget(event.stream)
            self._last_offsets[event.stream] = event.offset
            if event.type == SAVED:
                self.saved.add(event.stream)
                if (deadline := deadline_of(event)) is not None:
                    self._deadlines[event.stream] = deadline
