"""One lease for sessions, the cache and the queue, built on expected versions.

Who holds a stream is said by its last event whose metadata has ``lease``: a token, with a deadline
in ``expires_at``, or ``None`` once it is released. A holder that is late keeps the lease until
somebody else takes or ends it. Events without ``lease`` may come between, and change nothing.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from eventstore import (
    Duration,
    Event,
    InvalidInputError,
    LeaseLostError,
    NewEvent,
    StorageError,
    Store,
)
from eventstore.toolkit import IN_A_THREAD, Steps, background_task, diagnose, stepwise, to_seconds
from eventstore_projections._kit.attribution import attributed
from eventstore_projections._kit.deadlines import EXPIRES_AT, deadline_after
from eventstore_projections._kit.deciding import append_decided

LEASE = "lease"
EXTENDED = "$LeaseExtended"
FOLLOWS = "follows"
"""In metadata: an offset, between which and this event a reader going back would learn nothing."""

RELEASED = {LEASE: None}
"""Metadata for an event that ends whatever lease there is, such as one that has run out."""


def going_back(store: Store, stream: str) -> Iterator[Event]:
    """A stream's events without their data, newest first, but for those that ``follows`` skips."""
    until: int | None = None
    while until != 0:
        offsets, until = store.offsets(stream, until=until, reverse=True), 0
        for event in store.events_at(offsets, data=False):
            yield event
            if until := event.meta.get(FOLLOWS, 0):
                break


def holding(store: Store, stream: str) -> Event | None:
    """The event that last took or extended the stream's lease, unless that was released."""
    last = next((event for event in going_back(store, stream) if LEASE in event.meta), None)
    return last if last is not None and last.meta[LEASE] is not None else None


class Lease:
    def __init__(self, store: Store, stream: str, duration: Duration) -> None:
        self._store = store
        self._token = os.urandom(8).hex()
        self.stream = stream
        self.seconds = lease_seconds(duration)
        self.expires_at: datetime | None = None

    def take(
        self,
        type: str,
        data: Any = None,
        *,
        expected_version: int,
        meta: Mapping[str, Any] | None = None,
    ) -> Event:
        """Append the event that takes the lease.

        The caller has found the stream free at ``expected_version``; of several who did, all but
        one get ``VersionConflictError``.
        """
        return self._append(type, data, self._held(meta), expected_version)

    @stepwise
    def extend(self, duration: Duration | None = None) -> Steps[None]:
        yield IN_A_THREAD
        if duration is not None:
            self.seconds = lease_seconds(duration)
        yield from self._append_as_holder(EXTENDED, None, self._held(None))

    @stepwise
    def release(
        self, type: str, data: Any = None, *, meta: Mapping[str, Any] | None = None
    ) -> Steps[Event]:
        """Append the event that ends the lease, or raise ``LeaseLostError``."""
        yield IN_A_THREAD
        meta = attributed(self._store, meta) | RELEASED
        return (yield from self._append_as_holder(type, data, meta))

    @contextmanager
    def kept_alive(self) -> Iterator[None]:
        """Extend the lease in the background, at a third of its duration, until the block ends."""
        self._renewal = renewal = background_task(self._store, self._renew, self.seconds / 3)
        try:
            renewal.repeat()
            yield
        finally:
            renewal.stop()

    def _renew(self) -> None:
        self._renewal.seconds = self.seconds / 3
        try:
            self.extend()
        except LeaseLostError:
            self._renewal.stop()
        except StorageError:
            diagnose("warning", "lease_not_extended")

    def _held(self, meta: Mapping[str, Any] | None) -> dict[str, Any]:
        deadline = deadline_after(self._store, self.seconds, "A lease")
        return attributed(self._store, meta) | {LEASE: self._token, EXPIRES_AT: deadline}

    def _append(self, type: str, data: Any, meta: dict[str, Any], version: int) -> Event:
        event = self._store.append(self.stream, type, data, meta=meta, expected_version=version)
        self.expires_at = meta[EXPIRES_AT] if meta[LEASE] else None
        return event

    def _append_as_holder(self, type: str, data: Any, meta: dict[str, Any]) -> Steps[Event]:
        # The token decides, not the version alone: an erased stream's versions start again.
        def if_held() -> list[NewEvent]:
            holder = holding(self._store, self.stream)
            if holder is None or holder.meta[LEASE] != self._token:
                raise LeaseLostError(
                    "The lease has ended or passed to someone else. Extend it sooner, or take a "
                    "longer one."
                )
            return [new]

        new = NewEvent(self.stream, type, data, meta=meta)
        (event,) = yield from append_decided(self._store, self.stream, if_held)
        self.expires_at = meta[EXPIRES_AT] if meta[LEASE] else None
        return replace(event, data=new.data)


def lease_seconds(duration: Duration) -> float:
    if not (seconds := to_seconds(duration, "A lease")):
        raise InvalidInputError("A lease must be longer than zero.")
    return seconds
