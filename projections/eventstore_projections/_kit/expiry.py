"""Giving back the space of what has expired, in streams whose last event is their whole state."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from functools import partial

from eventstore import Event, Index, StorageError, Store, stream_name
from eventstore.toolkit import background_task, diagnose, read_each, read_together, store_local
from eventstore_projections._kit.deadlines import EXPIRED, deadline_of, has_expired

SWEEP_SECONDS = 60.0
_SWEEP_BYTES = 4 * 1024 * 1024


class Expiry(Index):
    """The events of one kind of stream by deadline, so that a sweep costs what has expired."""

    needs_data = False

    def __init__(self, kind: str) -> None:
        self.name = stream_name("expiry", kind)
        self.prefixes = [stream_name(kind, "")]

    def rows(self, event: Event) -> Iterator[tuple[tuple[datetime], None]]:
        if (deadline := deadline_of(event)) is not None:
            yield (deadline,), None

    def due(self, store: Store) -> list[int]:
        """The offsets of the events that are past their deadline."""
        return read_together(
            store, lambda: [row.offset for row in store.query(self, stop=(store.now(),))]
        )

    def expired(self, store: Store) -> Iterator[int]:
        """Those; and with a stream's last event, all of the stream."""

        def with_stream(event: Event) -> list[int]:
            last = store.last(event.stream, data=False)
            if last is None or not has_expired(last, now):
                return [event.offset]
            return [*store.offsets(last.stream, until=last.offset)] if last == event else []

        if due := self.due(store):
            now = store.now()
            for offsets in read_each(store, with_stream, store.events_at(due, data=False)):
                yield from offsets

    def prune(self, store: Store) -> int:
        return store.prune(self.expired, reason=EXPIRED, blocks_restore=False).events


class Sweeper:
    """Prunes what has expired, in the background: once in a while, or after much was written."""

    @classmethod
    def of(cls, store: Store, expiry: Expiry, every_seconds: float = SWEEP_SECONDS) -> Sweeper:
        key = cls, expiry.name, every_seconds
        return store_local(store, key, partial(cls, store, expiry, every_seconds))

    def __init__(self, store: Store, expiry: Expiry, every_seconds: float) -> None:
        self._store = store
        self._expiry = expiry
        self._unswept_bytes = 0
        self._looks_first = False
        self._task = background_task(store, self._sweep, every_seconds)

    def begin(self) -> Sweeper:
        """Keep the index current, and sweep after the next write: a program may be short-lived."""
        self._store.register(self._expiry)
        self._looks_first = True
        return self

    def wrote(self, size_bytes: int = 0) -> None:
        """Something that will expire."""
        self._unswept_bytes += size_bytes
        looks, self._looks_first = self._looks_first, False
        if self._unswept_bytes >= _SWEEP_BYTES or (
            looks and any(self._expiry.expired(self._store))
        ):
            self._unswept_bytes = 0
            self._task.run_now()
        self._task.repeat()
        self._task.run_if_due()

    def _sweep(self) -> None:
        try:
            self._expiry.prune(self._store)
        except StorageError:
            diagnose("warning", "sweep_failed")
