"""How keys lie in the log: a stream for each, whose last event is its state.

    $key/<namespace>/<key>    $StateSaved (the data is the value), $StateDeleted

Metadata says who (``session``), until when (``expires_at``) and why (``restored_from``).
"""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any

import msgspec

from eventstore import Event, InvalidInputError, NewEvent, Store, stream_name, stream_parts
from eventstore.toolkit import check_name
from eventstore_projections._kit.attribution import attributed
from eventstore_projections._kit.deadlines import deadline_of, has_expired

SAVED, DELETED = "$StateSaved", "$StateDeleted"
PREFIX = "$key/"


class KeyChange(msgspec.Struct, frozen=True):
    """One save or delete of a key."""

    namespace: str
    key: str
    value: Any
    """``None`` for a delete."""
    deleted: bool
    offset: int
    version: int
    time: datetime
    session: str | None
    expires_at: datetime | None
    restored_from: int | None
    """If a restore made this change, the offset that it went back to."""
    meta: dict[str, Any]
    size_bytes: int

    @classmethod
    def from_event(cls, event: Event) -> KeyChange:
        """Read an event of a key's stream."""
        if not event.stream.startswith(PREFIX):
            raise InvalidInputError(f"The event at offset {event.offset} is not a key's.")
        namespace, key = stream_parts(event.stream)
        return cls(
            namespace,
            key,
            event.data,
            event.type == DELETED,
            event.offset,
            event.version,
            event.time,
            event.meta.get("session"),
            deadline_of(event),
            event.meta.get("restored_from"),
            event.meta,
            event.size_bytes,
        )

    def is_live(self, time: datetime) -> bool:
        """Whether it gives the key a value at that time."""
        return not self.deleted and (self.expires_at is None or time < self.expires_at)


def key_stream(key: str, namespace: str) -> str:
    is_text = type(key) is str and type(namespace) is str
    return (_cached_key_stream if is_text else _key_stream)(key, namespace)


def _key_stream(key: str, namespace: str) -> str:
    return stream_name("key", check_name(namespace, "A namespace"), check_name(key, "A key"))


_cached_key_stream = lru_cache(maxsize=2048)(_key_stream)


def namespace_prefixes(namespace: str | None, *, nested: bool = True) -> list[str]:
    """What the streams of a namespace begin with, and those of the namespaces below it."""
    if namespace is None:
        return [PREFIX]
    name = stream_name("key", check_name(namespace, "A namespace"))
    return [name + "/", name + ":"] if nested else [name + "/"]


def to_save(
    store: Store,
    key: str,
    value: Any,
    namespace: str = "default",
    meta: Mapping[str, Any] | None = None,
    expires_at: datetime | None = None,
    version: int | None = None,
) -> NewEvent:
    meta = attributed(store, meta, expires_at=expires_at, restored_from=None)
    stream = key_stream(key, namespace)
    return NewEvent(stream, SAVED, value, meta=meta or None, expected_version=version)


def to_delete(
    store: Store, key: str, namespace: str, meta: Mapping[str, Any] | None = None
) -> NewEvent:
    meta = attributed(store, meta, expires_at=None, restored_from=None)
    return NewEvent(key_stream(key, namespace), DELETED, meta=meta)


def is_live(event: Event | NewEvent, time: datetime) -> bool:
    return event.type == SAVED and not has_expired(event, time)
