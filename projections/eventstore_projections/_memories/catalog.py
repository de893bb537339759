"""What the items under a prefix are, and in which order, kept in memory without their values.

A catalog is loaded once, and then follows the log: it looks up again each item that has had an
event appended, or one of its current events removed. Readers copy what they iterate over, so they
hold the lock only for a moment.
"""

from __future__ import annotations

import threading
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import partial
from itertools import accumulate
from operator import attrgetter
from typing import Any

import msgspec

from eventstore import Event, Store
from eventstore.toolkit import REMOVALS_STREAM, read_together
from eventstore_projections._kit.deadlines import deadline_of
from eventstore_projections._memories import items
from eventstore_projections._memories.items import Namespace

_PAGE = 2048
_ENTRY_BYTES, _GROUP_BYTES = 420, 650  # about what each takes, beyond the name of its stream
_SCANNED_PER_ENTRY, _ALWAYS_SCANNED = 10, 256  # a longer tail costs more than to load again


class Entry(msgspec.Struct, frozen=True, gc=False):
    """An item's last event."""

    stream: str
    namespace: Namespace
    offset: int
    first: int
    created: int
    """0 if it is deleted."""
    deadline: datetime | None
    vectors: int | None

    def is_live(self, now: datetime) -> bool:
        return self.deadline is None or self.deadline > now


class _Group(msgspec.Struct):
    """One namespace."""

    namespace: Namespace
    began: int
    firsts: set[int] = set()
    """Of deleted items too, which keep the namespace in its place."""
    entries: dict[str, Entry] = {}
    """Those that are not deleted, in order of creation."""


_BY_AGE, _BY_NAME = attrgetter("began"), attrgetter("namespace")


class Catalog:
    def __init__(self, prefix: Namespace) -> None:
        self._prefix = items.stream_of(prefix, "")
        self._lock = threading.Lock()
        self._head: Event | None = None
        self._is_sound = True
        self._entries: dict[str, Entry] = {}
        self._streams: dict[int, str] = {}  # by the offsets of their current events
        self._groups: dict[Namespace, _Group] = {}
        self._sorted: dict[attrgetter[Any], list[_Group]] = {}
        self.size_bytes = 0

    def load(self, store: Store, at: int | None) -> None:
        self._look_up(store, store.streams(self._prefix), at)

    def catch_up(self, store: Store) -> bool:
        """Bring it to the head, or say that a new catalog should take its place."""
        head = read_together(store, partial(_newest, store))
        with self._lock:
            if not self._is_sound or head is None:
                return self._is_sound and self._head is None
            if self._head is not None and self._head.hash == head.hash:
                return True
            self._is_sound = False  # until it has ended well
            if self._head is None:
                self.load(store, None)
                self._head = head
            elif not self._follow(store, self._head, head.offset):
                return False
            self._is_sound = True
            return True

    def _follow(self, store: Store, known: Event, head: int) -> bool:
        if head - known.offset > _ALWAYS_SCANNED + _SCANNED_PER_ENTRY * len(self._entries):
            return False
        changed, last = read_together(store, partial(self._changes_since, store, known))
        if last is None:
            return False
        self._look_up(store, [*changed], None)
        self._head = last
        return True

    def _changes_since(self, store: Store, known: Event) -> tuple[set[str], Event | None]:
        """The streams to look up, and the last event: none if a failover has lost ``known``."""
        changed, removals, last = set[str](), [], None
        for last in store.read(after=known.offset - 1, data=False):
            if last.offset == known.offset:
                if last.hash != known.hash:
                    return changed, None
            elif last.stream == REMOVALS_STREAM:
                removals.append(last.offset)
            elif last.stream.startswith(self._prefix):
                changed.add(last.stream)
        for removal in store.events_at(removals):
            changed.update(filter(None, map(self._streams.get, _removed(removal))))
        return changed, last

    def _look_up(self, store: Store, streams: list[str], at: int | None) -> None:
        unordered = set()
        for start in range(0, len(streams), _PAGE):
            page = streams[start : start + _PAGE]
            lasts = items.lasts(store, page, at, data=False)
            for stream in page:
                if group := self._replace(stream, lasts.get(stream)):
                    unordered.add(group.namespace)
            self._changed(store, page, lasts)
        for group in filter(None, map(self._groups.get, unordered)):
            by_creation = sorted(group.entries.values(), key=attrgetter("created"))
            group.entries = {entry.stream: entry for entry in by_creation}

    def _changed(self, store: Store, streams: list[str], lasts: dict[str, Event]) -> None:
        """For a subclass, once these streams have their new entries."""

    def _replace(self, stream: str, last: Event | None) -> _Group | None:
        """Returns the item's group, if that is now out of order."""
        if old := self._entries.pop(stream, None):
            self._forget(old, last)
        if last is None:
            return None
        meta, namespace = last.meta, items.namespace_of(last)
        if (group := self._groups.get(namespace)) is None:
            self._place(group := _Group(namespace, meta["first"]))
        elif meta["first"] < group.began:
            self._move(group, meta["first"])
        group.firsts.add(meta["first"])
        place = last.offset, meta["first"], meta.get("created", 0)
        entry = Entry(stream, group.namespace, *place, deadline_of(last), meta.get("vectors"))
        self._entries[stream] = entry
        self._streams[entry.offset] = self._streams[entry.vectors or entry.offset] = stream
        self.size_bytes += _ENTRY_BYTES + len(stream)
        if not entry.created:
            return None
        newest = None if stream in group.entries else next(reversed(group.entries.values()), None)
        group.entries[stream] = entry
        return group if newest is not None and newest.created > entry.created else None

    def _forget(self, old: Entry, successor: Event | None) -> None:
        """What the successor shares with it stays, and so keeps its place."""
        meta, group = successor.meta if successor else {}, self._groups[old.namespace]
        for offset in {old.offset, old.vectors or old.offset}:
            del self._streams[offset]
        self.size_bytes -= _ENTRY_BYTES + len(old.stream)
        if meta.get("created") != old.created:
            group.entries.pop(old.stream, None)
        if meta.get("first") != old.first:
            group.firsts.discard(old.first)
            if not group.firsts:
                self._unplace(group)
            elif old.first == group.began:
                self._move(group, min(group.firsts))

    def _place(self, group: _Group) -> None:
        self._groups[group.namespace] = group
        self.size_bytes += _GROUP_BYTES
        for key, groups in self._sorted.items():
            insort(groups, group, key=key)

    def _unplace(self, group: _Group) -> None:
        del self._groups[group.namespace]
        self.size_bytes -= _GROUP_BYTES
        for key, groups in self._sorted.items():
            del groups[bisect_left(groups, key(group), key=key)]

    def _move(self, group: _Group, began: int) -> None:
        self._unplace(group)
        group.began = began
        self._place(group)

    def _groups_by(self, key: attrgetter[Any]) -> list[_Group]:
        if key not in self._sorted:
            self._sorted[key] = sorted(self._groups.values(), key=key)
        return self._sorted[key]

    def in_order(self, now: datetime) -> Iterator[Entry]:
        with self._lock:
            groups = self._groups_by(_BY_AGE).copy()
        for group in groups:
            with self._lock:
                entries = [*group.entries.values()]
            yield from (entry for entry in entries if entry.is_live(now))

    def sort(self, entries: Iterable[Entry]) -> list[Entry]:
        """As ``in_order`` would give them."""

        def place(entry: Entry) -> tuple[int, int]:
            group = self._groups.get(entry.namespace)
            return 0 if group is None else group.began, entry.created

        return sorted(entries, key=place)

    def namespaces(self, start: Namespace, now: datetime) -> Iterator[Namespace]:
        """Those from ``start`` on that have an item, sorted."""
        while (found := self._next_namespace(start, now)) is not None:
            yield found
            start = (*found, "")

    def _next_namespace(self, start: Namespace, now: datetime) -> Namespace | None:
        with self._lock:
            groups = self._groups_by(_BY_NAME)
            for n in range(bisect_left(groups, start, key=_BY_NAME), len(groups)):
                if any(entry.is_live(now) for entry in groups[n].entries.values()):
                    return groups[n].namespace
        return None


def _newest(store: Store) -> Event | None:
    return next(store.read(reverse=True, limit=1, data=False), None)


def _removed(removal: Event) -> Iterator[int]:
    bounds = [*accumulate(removal.data["runs"], initial=1)]
    for start, stop in zip(bounds[1::2], bounds[2::2], strict=True):
        yield from range(start, stop)
