"""Deadlines are data: an event carries one, and a reader compares it with the store's clock."""

from __future__ import annotations

from datetime import datetime, timedelta

from eventstore import Duration, Event, NewEvent, Store
from eventstore.toolkit import to_seconds

EXPIRES_AT = "expires_at"
EXPIRED = "$expired"
"""The reason that the log gives for pruning what has passed its deadline."""


def deadline_after(store: Store, duration: Duration, what: str) -> datetime:
    return store.now() + timedelta(seconds=to_seconds(duration, what))


def time_before(store: Store, duration: Duration, what: str = "An age") -> datetime:
    return store.now() - timedelta(seconds=to_seconds(duration, what))


def deadline_of(event: Event | NewEvent) -> datetime | None:
    deadline: datetime | None = event.meta.get(EXPIRES_AT)
    return deadline


def has_expired(event: Event | NewEvent, time: datetime) -> bool:
    deadline = deadline_of(event)
    return deadline is not None and deadline <= time
