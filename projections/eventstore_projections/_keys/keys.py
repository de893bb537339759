"""Keys and their values, now and in the past."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from functools import partial
from typing import Any, TypeVar, overload

import msgspec

from eventstore import (
    Duration,
    Event,
    HistoryPrunedError,
    InvalidInputError,
    NewEvent,
    Point,
    Removal,
    Store,
    UnknownPointError,
    convert,
    stream_parts,
)
from eventstore.toolkit import (
    IN_A_THREAD,
    Steps,
    check_name,
    is_identical,
    read_each,
    read_together,
    steps_of,
    stepwise,
)
from eventstore_projections._aio_types import KeysAio
from eventstore_projections._errors import UnknownStatePointError
from eventstore_projections._keys.events import (
    KeyChange,
    is_live,
    key_stream,
    to_delete,
    to_save,
)
from eventstore_projections._keys.restore import Restore, RestoreFromCopy, RestoreOfRange
from eventstore_projections._keys.table import Saves
from eventstore_projections._keys.worktree import WorktreeKeyTable
from eventstore_projections._kit.arguments import check_store
from eventstore_projections._kit.deadlines import deadline_after
from eventstore_projections._kit.present import latest_now
from eventstore_projections._kit.selection import erase_selected

T = TypeVar("T")
Default = TypeVar("Default")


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
        self._table = WorktreeKeyTable(store)

    @property
    def aio(self) -> KeysAio:
        """The same methods for asyncio."""
        return KeysAio(self)

    # Writing

    @stepwise
    def save(
        self,
        key: str,
        value: Any,
        namespace: str = "default",
        *,
        ttl: Duration | None = None,
        meta: Mapping[str, Any] | None = None,
        expected_version: int | None = None,
    ) -> Steps[Event]:
        """Save a value. With a ``ttl`` it is short-term, and absent once that has passed."""
        yield IN_A_THREAD
        deadline = None if ttl is None else deadline_after(self.store, ttl, "ttl")
        new = to_save(self.store, key, value, namespace, meta, deadline, expected_version)
        return (yield from steps_of(self._table.write)([new]))[0]

    def delete(
        self, key: str, namespace: str = "default", *, meta: Mapping[str, Any] | None = None
    ) -> bool:
        """Delete a key, and say whether it was there. Its history stays."""
        new = to_delete(self.store, key, namespace, meta)

        def delete_if_there() -> bool:
            is_there = self._live(new.stream, None, data=False) is not None
            return is_there and bool(self._table.write([new]))

        return self.store.atomically(delete_if_there)

    def clear(self, namespace: str) -> int:
        """Delete the keys of a namespace and of those below it, in one commit. Returns how many."""
        check_name(namespace, "A namespace")

        def delete_all() -> int:
            found = self.current(namespace, data=False)
            return len(self._table.write(to_delete(self.store, c.key, c.namespace) for c in found))

        return self.store.atomically(delete_all)

    def restore(
        self,
        point: Point,
        namespace: str | None = None,
        *,
        source: Store | None = None,
        until: Point | None = None,
    ) -> list[KeyChange]:
        """Bring keys back to a point, by appending the saves and deletes that undo what followed.

        It is one commit, and can itself be undone. A short-term value keeps its first deadline.
        ``source`` is an archive or backup of this log, for a past that has been pruned here.
        With ``until``, it takes only the keys that changed between the two points.
        """
        events = self._restore(point, namespace, source, until).run()
        self._table.update_file(namespace)
        return [KeyChange.from_event(event) for event in events]

    def preview_restore(
        self, point: Point, namespace: str | None = None, *, until: Point | None = None
    ) -> Iterator[tuple[str, str]]:
        """The namespace and key of each that ``restore`` would change. It writes nothing.

        If the restore would be refused, this call raises the same error.
        """
        names = map(stream_parts, self._restore(point, namespace, None, until).preview())
        return ((name[0], name[1]) for name in names)

    def _restore(
        self, point: Point, namespace: str | None, source: Store | None, until: Point | None
    ) -> Restore:
        table, prefixes = self._table, self._table.to_restore(namespace)
        if source is not None:
            if until is not None:
                raise InvalidInputError("A restore from an archive cannot take until.")
            return RestoreFromCopy(table, Keys(source)._moment(point)[0], prefixes, source)
        if until is not None:
            return RestoreOfRange(table, self._moment(point)[0], prefixes, self._moment(until)[0])
        return Restore(table, self._moment(point)[0], prefixes)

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
        select = partial(self._table.select, key, check_name(namespace, "A namespace"))
        return erase_selected(self.store, select, reason, dry_run)

    # Reading

    @overload
    def load(
        self,
        key: str,
        default: None = None,
        namespace: str = "default",
        at: Point | None = None,
        *,
        type: type[T],
    ) -> T | None: ...
    @overload
    def load(
        self,
        key: str,
        default: Default,
        namespace: str = "default",
        at: Point | None = None,
        *,
        type: type[T],
    ) -> T | Default: ...
    @overload
    def load(
        self,
        key: str,
        default: Any = None,
        namespace: str = "default",
        at: Point | None = None,
        *,
        type: Any = None,
    ) -> Any: ...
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
        offset, time = (None, None) if at is None else self._moment(at)
        event = self._table.live(key_stream(key, namespace), offset, time, True)
        if event is None:
            return default
        return event.data if type is None else convert(event.data, type)

    def get(
        self, key: str, namespace: str = "default", at: Point | None = None, *, data: bool = True
    ) -> KeyChange | None:
        """The save that gives a key its value, or ``None`` if it has none.

        With ``data=False``, here and in ``current`` and ``history``, the value is not read.
        """
        event = self._live(key_stream(key, namespace), at, data)
        return None if event is None else KeyChange.from_event(event)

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
        own = self._table.catch_up(namespace)
        return self._table.current_with(own, namespace, nested, self._saves(at, data, on_pruned))

    def _saves(
        self, at: Point | None, data: bool, on_pruned: Callable[[str, str], object] | None = None
    ) -> Saves:
        offset, time = self._moment(at)
        tell = None if on_pruned is None else lambda stream: on_pruned(*stream_parts(stream))

        def saves(prefix: str) -> Iterator[KeyChange]:
            if at is None:
                events = latest_now(self.store, prefix, offset, data=data)
            else:
                events = self.store.latest(prefix, offset, data=data, on_pruned=tell)
            return (KeyChange.from_event(event) for event in events if is_live(event, time))

        return saves

    def as_dict(self, namespace: str = "default", at: Point | None = None) -> dict[str, Any]:
        """The keys and values of one namespace."""
        return {save.key: save.value for save in self._whole(namespace, at)}

    def _whole(self, namespace: str, at: Point | None) -> list[KeyChange]:
        """The saves of one namespace, all as of one moment."""
        current = partial(self._table.current_with, self._table.catch_up(namespace), namespace)
        return read_together(self.store, lambda: [*current(False, self._saves(at, data=True))])

    def history(
        self,
        key: str,
        namespace: str = "default",
        *,
        reverse: bool = False,
        limit: int | None = None,
        data: bool = True,
    ) -> Iterator[KeyChange]:
        """The saves and deletes of a key that remain, oldest first."""
        streams = self._table.streams(check_name(key, "A key"), namespace)
        return map(
            KeyChange.from_event, self.store.read(streams, reverse=reverse, limit=limit, data=data)
        )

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

        def compare(name: tuple[str, str]) -> KeyDifference | None:
            if name in pruned:
                return None
            try:
                old = self._save_at(old_saves.get(name), name, before)
                new = self._save_at(new_saves.get(name), name, after)
            except HistoryPrunedError:
                if on_pruned is None:
                    raise
                pruned.add(name)
                return None
            is_same = is_identical(old.value, new.value) if old and new else old is new
            return None if is_same else KeyDifference(*name, old, new)

        names = sorted(pruned.union(name for name, _ in old_saves.items() ^ new_saves.items()))
        differences = read_each(self.store, compare, names, at_once=256)
        for name, difference in zip(names, differences, strict=True):
            if on_pruned is not None and name in pruned:
                on_pruned(*name)
            elif difference is not None:
                yield difference

    def _save_at(
        self, offset: int | None, name: tuple[str, str], at: Point | None
    ) -> KeyChange | None:
        """The save that a key was found to have at a point, or what took its place since."""
        if offset is None:
            return None
        event = next(self.store.events_at([offset]), None)
        return KeyChange.from_event(event) if event else self.get(name[1], name[0], at)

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
        return self._table.live(stream, offset, time, data)


def write(store: Store, events: Iterable[NewEvent]) -> list[Event]:
    """Append saves and deletes, and any other events, in one commit."""
    return WorktreeKeyTable(store).write(events)
