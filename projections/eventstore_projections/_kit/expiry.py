"""Giving back the space of what has expired, in streams whose last event is their whole state."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from time import monotonic

from eventstore import Event, Index, StorageError, Store, stream_name
from eventstore.toolkit import diagnose
from eventstore_projections._kit.deadlines import EXPIRED, deadline_of, has_expired

SWEEP_SECONDS = 60.0


class Expiry(Index):
    """The events of one kind of stream by deadline, so that a sweep costs what has expired."""

    needs_data = False

    def __init__(self, kind: str) -> None:
        self.name = stream_name("expiry", kind)
        self.prefixes = [stream_name(kind, "")]

    def rows(self, event: Event) -> Iterator[tuple[tuple[datetime], None]]:
        if (deadline := deadline_of(event)) is not None:
            yield (deadline,), None

    def expired(self, store: Store) -> Iterator[int]:
        """Each event that is past its deadline; with a stream's last, all of the stream."""
        now = store.now()
        due = (row.offset for row in store.query(self, stop=(now,)))
        for event in store.events_at(due, data=False):
            last = store.last(event.stream, data=False)
            if last is None or not has_expired(last, now):
                yield event.offset
            elif last.offset == event.offset:
                yield from store.offsets(event.stream, until=last.offset)


CACHE_EXPIRY, MEMORY_EXPIRY = Expiry("cache"), Expiry("memory")


class Sweeper:
    """Lets a writer prune after its first write, and from then on once in a while."""

    def __init__(self, store: Store, expiry: Expiry, every_seconds: float = SWEEP_SECONDS) -> None:
        store.register(expiry)
        self._store = store
        self._expiry = expiry
        self._every_seconds = every_seconds
        self._due = monotonic()

    def sweep(self) -> int:
        self._due = monotonic() + self._every_seconds
        return self._store.prune(self._expiry.expired, reason=EXPIRED).events

    def sweep_if_due(self) -> None:
        if monotonic() >= self._due:
            try:
                self.sweep()
            except StorageError:  # the caller's own write is on disk, and must not seem to fail
                diagnose("warning", "sweep_failed")
