"""Keys and their values: a stream for each key, whose last event is its state.

    $key/<namespace>/<key>    $StateSaved (the data is the value), $StateDeleted

Metadata says who (``session``), until when (``expires_at``) and why (``restored_from``).
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from eventstore import (
    Aio,
    Duration,
    Event,
    NewEvent,
    Point,
    Store,
    UnknownPointError,
    check_name,
    convert,
    is_identical,
    stream_name,
    stream_parts,
)
from eventstore_projections._attribution import attributed
from eventstore_projections._deadlines import deadline_after, deadline_of, has_expired
from eventstore_projections._errors import UnknownStatePointError

SAVED, DELETED = "$StateSaved", "$StateDeleted"
PREFIX = "$key/"


class Change(msgspec.Struct, frozen=True):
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


class KeyDifference(NamedTuple):
    """A key that differs between two points. ``None`` stands where it was absent."""

    namespace: str
    key: str
    before: Change | None
    after: Change | None


def key_stream(key: str, namespace: str) -> str:
    return stream_name("key", check_name(namespace, "A namespace"), check_name(key, "A key"))


def namespace_prefixes(namespace: str | None, *, nested: bool = True) -> list[str]:
    """What the streams of a namespace begin with, and those of the namespaces below it."""
    if namespace is None:
        return [PREFIX]
    name = stream_name("key", check_name(namespace, "A namespace"))
    return [name + "/", name + ":"] if nested else [name + "/"]


def to_change(event: Event) -> Change:
    namespace, key = stream_parts(event.stream)
    return Change(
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


class Keys:
    """Values by namespace and key, with their history."""

    def __init__(self, store: Store) -> None:
        self.store = store

    @property
    def aio(self) -> Aio:
        """The same methods for asyncio."""
        return Aio(self)

    def save(
        self,
        key: str,
        value: Any,
        namespace: str = "default",
        *,
        ttl: Duration | None = None,
        meta: Mapping[str, Any] | None = None,
        expected_version: int | None = None,
    ) -> Event:
        """Save a value. With a ``ttl`` it is short-term, and absent once that has passed."""
        new = self.to_save(
            key, value, namespace, ttl=ttl, meta=meta, expected_version=expected_version
        )
        return self.store.append_many([new])[0]

    def to_save(
        self,
        key: str,
        value: Any,
        namespace: str = "default",
        *,
        ttl: Duration | None = None,
        meta: Mapping[str, Any] | None = None,
        expected_version: int | None = None,
    ) -> NewEvent:
        """The event that ``save`` would append, for a batch of the caller's."""
        deadline = None if ttl is None else deadline_after(self.store, ttl, "ttl")
        meta = attributed(meta, expires_at=deadline, restored_from=None)
        stream = key_stream(key, namespace)
        return NewEvent(stream, SAVED, value, meta=meta or None, expected_version=expected_version)

    def to_delete(
        self, key: str, namespace: str = "default", *, meta: Mapping[str, Any] | None = None
    ) -> NewEvent:
        """The event that ``delete`` would append for a key that is there."""
        meta = attributed(meta, expires_at=None, restored_from=None)
        return NewEvent(key_stream(key, namespace), DELETED, meta=meta)

    def load(
        self,
        key: str,
        default: Any = None,
        namespace: str = "default",
        at: Point | None = None,
        *,
        type: Any = None,
    ) -> Any:
        """A key's value, now or at a point; as an instance of ``type``, if one is named."""
        event = self._live(key_stream(key, namespace), at)
        if event is None:
            return default
        return event.data if type is None else convert(event.data, type)

    def get(
        self, key: str, namespace: str = "default", at: Point | None = None, *, values: bool = True
    ) -> Change | None:
        """The save that gives a key its value, or ``None`` if it has none."""
        event = self._live(key_stream(key, namespace), at, values)
        return None if event is None else to_change(event)

    def delete(
        self, key: str, namespace: str = "default", *, meta: Mapping[str, Any] | None = None
    ) -> bool:
        """Delete a key, and say whether it was there. Its history stays."""
        new = self.to_delete(key, namespace, meta=meta)

        def delete_if_there() -> bool:
            is_there = self._live(new.stream, None, data=False) is not None
            return is_there and bool(self.store.append_many([new]))

        return self.store.atomically(delete_if_there)

    def clear(self, namespace: str) -> int:
        """Delete the keys of a namespace and of those below it, in one commit. Returns how many."""
        check_name(namespace, "A namespace")

        def delete_all() -> int:
            found = self.current(namespace, values=False)
            return len(self.store.append_many(self.to_delete(c.key, c.namespace) for c in found))

        return self.store.atomically(delete_all)

    def current(
        self,
        namespace: str | None = None,
        at: Point | None = None,
        *,
        nested: bool = True,
        values: bool = True,
    ) -> Iterator[Change]:
        """The save behind each key that has a value: of one namespace and those below, or all."""
        offset, time = self._moment(at)
        prefixes = namespace_prefixes(namespace, nested=nested)
        events = heapq.merge(
            *(self.store.latest(prefix, offset, data=values) for prefix in prefixes),
            key=lambda event: event.stream,
        )
        return (to_change(event) for event in events if is_live(event, time))

    def as_dict(self, namespace: str = "default", at: Point | None = None) -> dict[str, Any]:
        """The keys and values of one namespace."""
        return {change.key: change.value for change in self.current(namespace, at, nested=False)}

    def history(
        self,
        key: str,
        namespace: str = "default",
        *,
        reverse: bool = False,
        limit: int | None = None,
    ) -> Iterator[Change]:
        """The saves and deletes of a key that remain, oldest first."""
        events = self.store.read(key_stream(key, namespace), reverse=reverse, limit=limit)
        return map(to_change, events)

    def diff(
        self, before: Point, after: Point | None = None, namespace: str | None = None
    ) -> Iterator[KeyDifference]:
        """The keys whose values differ between two points; the second is now unless given."""
        old_saves, new_saves = (
            {(c.namespace, c.key): c.offset for c in self.current(namespace, at, values=False)}
            for at in (before, after)
        )
        for name in sorted({name for name, _ in old_saves.items() ^ new_saves.items()}):
            old, new = self._change_at(old_saves.get(name)), self._change_at(new_saves.get(name))
            if (old or new) and not (old and new and is_identical(old.value, new.value)):
                yield KeyDifference(*name, old, new)

    def _change_at(self, offset: int | None) -> Change | None:
        return next(map(to_change, self.store.events_at([offset] if offset else [])), None)

    def restore(self, point: Point, namespace: str | None = None) -> list[Change]:
        """Bring keys back to a point, by appending the saves and deletes that undo what followed.

        It is one commit, and can itself be undone. A short-term value keeps its first deadline.
        """
        offset, _ = self._moment(point)
        prefixes = namespace_prefixes(namespace)
        seen = self.store.head
        changed = self._changed(prefixes, offset, seen)  # the long part, outside the lock

        def undo() -> list[Event]:
            self._check_not_pruned(prefixes, offset)
            now = self.store.now()
            streams = sorted(changed | self._changed(prefixes, seen, None))
            steps = (self._step_back(stream, offset, now) for stream in streams)
            return self.store.append_many(step for step in steps if step is not None)

        return [to_change(event) for event in self.store.atomically(undo)]

    def _changed(self, prefixes: list[str], after: int, until: int | None) -> set[str]:
        events = self.store.read(prefix=prefixes, after=after, until=until, data=False)
        return {event.stream for event in events}

    def _check_not_pruned(self, prefixes: list[str], offset: int) -> None:
        """A key that was pruned whole is not among the changes, yet it may have had a value."""
        prunings = self.store.read("$log/removals", types="$Pruned", after=offset, data=False)
        if any(prunings) and all(kept.offset != offset for kept in self.store.checkpoints()):
            for prefix in prefixes:
                all(self.store.latest(prefix, offset, data=False))  # raises HistoryPrunedError

    def _step_back(self, stream: str, offset: int, now: datetime) -> NewEvent | None:
        wanted, found = self.store.last(stream, offset), self._live(stream, None)
        if wanted is None or not is_live(wanted, now):
            delete = NewEvent(stream, DELETED, meta=attributed(restored_from=offset))
            return None if found is None else delete
        deadline = deadline_of(wanted)
        if found and deadline_of(found) == deadline and is_identical(found.data, wanted.data):
            return None
        meta = attributed(expires_at=deadline, restored_from=offset)
        return NewEvent(stream, SAVED, wanted.data, meta=meta)

    def _moment(self, at: Point | None) -> tuple[int, datetime]:
        """The offset to read at, and the time to compare deadlines with."""
        if at is None:
            return self.store.head, self.store.now()
        try:
            return self.store.offset_at(at), self.store.time_at(at)
        except UnknownPointError as error:
            raise UnknownStatePointError(*error.args) from None

    def _live(self, stream: str, at: Point | None, data: bool = True) -> Event | None:
        offset, time = (None, None) if at is None else self._moment(at)
        event = self.store.last(stream, offset, data=data)
        if event is None or event.type != SAVED:
            return None
        if deadline_of(event) is not None and has_expired(event, time or self.store.now()):
            return None
        return event


def is_live(event: Event | NewEvent, time: datetime) -> bool:
    return event.type == SAVED and not has_expired(event, time)
