"""The events that change keys, made apart from their commit so that many can share one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from eventstore import Event, NewEvent, Store
from eventstore_projections._keys.events import DELETED, PREFIX, SAVED, key_stream, stand_in
from eventstore_projections._kit.attribution import attributed


def to_save(
    key: str,
    value: Any,
    namespace: str = "default",
    meta: Mapping[str, Any] | None = None,
    expires_at: datetime | None = None,
    version: int | None = None,
) -> NewEvent:
    meta = attributed(meta, expires_at=expires_at, restored_from=None)
    stream = key_stream(key, namespace)
    return NewEvent(stream, SAVED, value, meta=meta or None, expected_version=version)


def to_delete(key: str, namespace: str, meta: Mapping[str, Any] | None = None) -> NewEvent:
    meta = attributed(meta, expires_at=None, restored_from=None)
    return NewEvent(key_stream(key, namespace), DELETED, meta=meta)


def write(store: Store, events: Iterable[NewEvent]) -> list[Event]:
    """Append saves and deletes, and any other events, in one commit."""
    batch = list(events)
    if not _retirements(store, batch):
        return store.append_many(batch)
    appended = store.atomically(lambda: store.append_many([*_retirements(store, batch), *batch]))
    return appended[len(appended) - len(batch) :]


def _retirements(store: Store, batch: list[NewEvent]) -> list[NewEvent]:
    """Deletes for the imported keys that stood in for those which ``batch`` changes."""
    found = (stand_in(store, new.stream, None) for new in batch if new.stream.startswith(PREFIX))
    streams = {event.stream for event in found if event is not None}
    return [NewEvent(stream, DELETED, meta=attributed()) for stream in streams]
