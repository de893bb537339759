"""Keys and their values, now and in the past."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from itertools import chain
from typing import Any

import msgspec
from msgspec.structs import replace

from eventstore import (
    Duration,
    Event,
    Point,
    Removal,
    Store,
    UnknownPointError,
    convert,
    stream_parts,
)
from eventstore.toolkit import Aio, check_name, is_identical
from eventstore_projections._errors import UnknownStatePointError
from eventstore_projections._keys.events import (
    JOINED,
    SAVED,
    KeyChange,
    is_live,
    joined_stream,
    key_stream,
    namespace_prefixes,
    stand_in,
    streams_of,
    to_change,
)
from eventstore_projections._keys.restore import Restore, RestoreFromCopy
from eventstore_projections._keys.table import to_delete, to_save, write
from eventstore_projections._kit.arguments import check_store
from eventstore_projections._kit.deadlines import EXPIRES_AT, deadline_after


class KeyDifference(msgspec.Struct, frozen=True):
    """A key that differs between two points. ``None`` stands where it was absent."""

    namespace: str
    key: str
    before: KeyChange | None
    after: KeyChange | None


class Keys:
    """Values by namespace and key, with their history."""

    def __init__(self, store: Store) -> None:
        self.store = check_store(store)

    @property
    def aio(self) -> Aio:
        """The same methods for asyncio."""
        return Aio(self)

    # Writing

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
        deadline = None if ttl is None else deadline_after(self.store, ttl, "ttl")
        new = to_save(key, value, namespace, meta, deadline, expected_version)
        return write(self.store, [new])[0]

    def delete(
        self, key: str, namespace: str = "default", *, meta: Mapping[str, Any] | None = None
    ) -> bool:
        """Delete a key, and say whether it was there. Its history stays."""
        new = to_delete(key, namespace, meta)

        def delete_if_there() -> bool:
            is_there = self._live(new.stream, None, data=False) is not None
            return is_there and bool(write(self.store, [new]))

        return self.store.atomically(delete_if_there)

    def clear(self, namespace: str) -> int:
        """Delete the keys of a namespace and of those below it, in one commit. Returns how many."""
        check_name(namespace, "A namespace")

        def delete_all() -> int:
            found = self.current(namespace, data=False)
            return len(write(self.store, (to_delete(c.key, c.namespace) for c in found)))

        return self.store.atomically(delete_all)

    def restore(
        self, point: Point, namespace: str | None = None, *, source: Store | None = None
    ) -> list[KeyChange]:
        """Bring keys back to a point, by appending the saves and deletes that undo what followed.

        It is one commit, and can itself be undone. A short-term value keeps its first deadline.
        ``source`` is an archive or backup of this log, for a past that has been pruned here.
        """
        prefixes = namespace_prefixes(namespace)
        if source is None:
            restore = Restore(self.store, self._moment(point)[0], prefixes)
        else:
            restore = RestoreFromCopy(self.store, Keys(source)._moment(point)[0], prefixes, source)
        return [to_change(event) for event in restore.run()]

    # Erasing

    def erase(
        self,
        key: str,
        namespace: str = "default",
        *,
        reason: str = "request",
        dry_run: bool = False,
    ) -> Removal:
        """Make a key, with all its history, as if it never was."""
        return self._erase(check_name(key, "A key"), namespace, reason, dry_run)

    def erase_namespace(
        self, namespace: str, *, reason: str = "request", dry_run: bool = False
    ) -> Removal:
        """Erase every key that a namespace, or one below it, ever had."""
        return self._erase(None, namespace, reason, dry_run)

    def _erase(self, key: str | None, namespace: str, reason: str, dry_run: bool) -> Removal:
        def erase() -> Removal:
            streams, offsets = [], []
            for stream, is_own in streams_of(self.store, key, namespace).items():
                saves = [] if is_own else list(self.store.read(stream, types=SAVED, data=False))
                imported = [save.offset for save in saves if JOINED in save.meta]
                if len(imported) == len(saves):
                    streams.append(stream)
                else:  # another key has lived there since
                    offsets += imported
            return self.store.erase(*streams, offsets=offsets, reason=reason, dry_run=dry_run)

        return erase() if dry_run else self.store.atomically(erase)

    # Reading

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
        self, key: str, namespace: str = "default", at: Point | None = None, *, data: bool = True
    ) -> KeyChange | None:
        """The save that gives a key its value, or ``None`` if it has none.

        With ``data=False``, here and in ``current``, the value is not read.
        """
        event = self._live(key_stream(key, namespace), at, data)
        return None if event is None else to_change(event)

    def current(
        self,
        namespace: str | None = None,
        at: Point | None = None,
        *,
        nested: bool = True,
        data: bool = True,
        on_pruned: Callable[[str, str], object] | None = None,
    ) -> Iterator[KeyChange]:
        """The save behind each key that has a value: of one namespace and those below, or all.

        A key whose value at that point was pruned raises ``HistoryPrunedError``; or it is left out,
        and ``on_pruned`` is called with its namespace and key.
        """
        offset, time = self._moment(at)
        prefixes = namespace_prefixes(namespace, nested=nested)

        def tell(stream: str) -> object:
            return on_pruned and on_pruned(*stream_parts(stream))

        def saves(prefix: str) -> Iterator[KeyChange]:
            events = self.store.latest(
                prefix, offset, data=data, on_pruned=tell if on_pruned else None
            )
            return (to_change(event) for event in events if is_live(event, time))

        found = chain.from_iterable(map(saves, prefixes))
        if namespace is None or (joined := joined_stream(prefixes[0])) is None:
            return found
        stand_ins = (
            replace(c, namespace=namespace, key=f"{c.namespace}:{c.key}"[len(namespace) + 1 :])
            for c in saves(joined)
            if JOINED in c.meta
        )
        return chain(found, stand_ins)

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
    ) -> Iterator[KeyChange]:
        """The saves and deletes of a key that remain, oldest first."""
        streams = list(streams_of(self.store, check_name(key, "A key"), namespace))
        return map(to_change, self.store.read(streams, reverse=reverse, limit=limit))

    def diff(
        self,
        before: Point,
        after: Point | None = None,
        namespace: str | None = None,
        *,
        on_pruned: Callable[[str, str], object] | None = None,
    ) -> Iterator[KeyDifference]:
        """The keys whose values differ between two points; the second is now unless given.

        ``on_pruned`` is as for ``current``.
        """
        pruned: set[tuple[str, str]] = set()
        note = None if on_pruned is None else lambda *name: pruned.add(name)
        old_saves, new_saves = (
            {
                (c.namespace, c.key): c.offset
                for c in self.current(namespace, at, data=False, on_pruned=note)
            }
            for at in (before, after)
        )
        for name in sorted(pruned.union(name for name, _ in old_saves.items() ^ new_saves.items())):
            if on_pruned is not None and name in pruned:
                on_pruned(*name)
                continue
            old, new = self._change_at(old_saves.get(name)), self._change_at(new_saves.get(name))
            if (old or new) and not (old and new and is_identical(old.value, new.value)):
                yield KeyDifference(*name, old, new)

    def _change_at(self, offset: int | None) -> KeyChange | None:
        return next(map(to_change, self.store.events_at([offset] if offset else [])), None)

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
        if event is not None and event.type == SAVED:
            is_lasting = EXPIRES_AT not in event.meta
            if is_lasting or is_live(event, time or self.store.now()):
                return event
        return stand_in(self.store, stream, offset, data)
