"""How keys lie in the log: a stream for each, whose last event is its state.

    $key/<namespace>/<key>    $StateSaved (the data is the value), $StateDeleted

Metadata says who (``session``), until when (``expires_at``) and why (``restored_from``).

The older JSON layout joined namespace and key with a colon, which either may hold. Such a key is
stored once, cut at its first colon and marked ``$joined``, and stands in for the other cuts.
"""

from __future__ import annotations

from datetime import datetime
from functools import lru_cache
from typing import Any

import msgspec

from eventstore import Event, NewEvent, Store, stream_name, stream_parts
from eventstore.toolkit import check_name
from eventstore_projections._kit.deadlines import deadline_of, has_expired

SAVED, DELETED = "$StateSaved", "$StateDeleted"
PREFIX = "$key/"
JOINED = "$joined"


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


def key_stream(key: str, namespace: str) -> str:
    is_text = type(key) is str and type(namespace) is str
    return (_cached_key_stream if is_text else _key_stream)(key, namespace)


def _key_stream(key: str, namespace: str) -> str:
    return stream_name("key", check_name(namespace, "A namespace"), check_name(key, "A key"))


_cached_key_stream = lru_cache(maxsize=2048)(_key_stream)


def joined_stream(stream: str) -> str | None:
    """Where an imported key of the same joined name would be, if that is another stream."""
    if ":" not in stream:
        return None
    _, namespace, key = stream.split("/")
    first, colon, rest = namespace.partition(":")
    return f"{PREFIX}{first}/{rest}:{key}" if colon else None


def namespace_prefixes(namespace: str | None, *, nested: bool = True) -> list[str]:
    """What the streams of a namespace begin with, and those of the namespaces below it."""
    if namespace is None:
        return [PREFIX]
    name = stream_name("key", check_name(namespace, "A namespace"))
    return [name + "/", name + ":"] if nested else [name + "/"]


def stand_in(store: Store, stream: str, offset: int | None, data: bool = False) -> Event | None:
    """The imported save that stands in for a key, if there is one at that offset."""
    joined = joined_stream(stream)
    event = None if joined is None else store.last(joined, offset, data=data)
    return event if event is not None and JOINED in event.meta else None


def streams_of(store: Store, key: str | None, namespace: str) -> dict[str, bool]:
    """The streams of a key; or with ``None``, those of a namespace and of all below it.

    Each comes with whether it is the key's own, or only held an imported key that stood in.
    """
    if key is None:
        prefixes = namespace_prefixes(check_name(namespace, "A namespace"))
        own = [name for prefix in prefixes for name in store.streams(prefix)]
        others = store.streams(joined) if (joined := joined_stream(prefixes[0])) else []
    else:
        stream = key_stream(key, namespace)
        own = [stream] if store.version(stream) else []
        others = [joined] if (joined := joined_stream(stream)) else []
    imported = [name for name in others if _may_have_stood_in(store, name)]
    return dict.fromkeys(imported, False) | dict.fromkeys(own, True)


def _may_have_stood_in(store: Store, stream: str) -> bool:
    """With no save left to tell by, an archive may still hold an imported one."""
    marks = [JOINED in save.meta for save in store.read(stream, types=SAVED, data=False)]
    return any(marks) if marks else store.version(stream) > 0


def is_live(event: Event | NewEvent, time: datetime) -> bool:
    return event.type == SAVED and not has_expired(event, time)


def to_change(event: Event) -> KeyChange:
    namespace, key = stream_parts(event.stream)
    return KeyChange(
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
