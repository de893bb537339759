"""Giving back the space of what has expired, in streams whose last event is their whole state."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime

from eventstore import Event, Index, StorageError, Store, stream_name
from eventstore.toolkit import background_task, diagnose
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


class Sweeper:
    """Prunes what has expired, in the background: after a first write, then once in a while."""

    def __init__(self, store: Store, expiry: Expiry, every_seconds: float = SWEEP_SECONDS) -> None:
        store.register(expiry)
        self._store = store
        self._expiry = expiry
        self.task = background_task(store, self._sweep_unattended, every_seconds)

    def sweep(self) -> int:
        return self._store.prune(self._expiry.expired, reason=EXPIRED, restorable=False).events

    def _sweep_unattended(self) -> None:
        try:
            self.sweep()
        except StorageError:
            diagnose("warning", "sweep_failed")
