"""A stored index that gives the first page of a listing without a look at every item.

Any of an item's events may be pruned, so each has all of the item's rows. A row therefore only
proposes an item, whose last event then decides, and an item that was often written is a run of
equal keys, which a seek skips.

    ("i", *labels, created)     the item's key
    ("f", *prefix, first)       the rest of its namespace, once for each shorter prefix of that
    ("u",)                      instead of those, if its labels are too long to sort in a key

A number sorts before any label, so a namespace's own rows come before those below it.

A walk can be long: past many deleted items, or to a rare suffix. It then gives up, and the caller
loads a catalog, which is slow once and fast afterwards.
"""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from itertools import chain, islice
from time import thread_time
from typing import Any

from eventstore import Event, Index, IndexKey, IndexRow, Store, stream_parts
from eventstore.toolkit import first_rows
from eventstore_projections._memories import items
from eventstore_projections._memories.items import Namespace

_ITEM, _FIRST, _UNSORTED = "i", "f", "u"
_PATIENCE_SECONDS = 0.1
_LONG_RUN, _NAMESPACES_PER_PAGE = 4, 16
_MAX_LABEL_BYTES, _MAX_NAMESPACE_BYTES = 78, 400  # a key sorts by 80, and a bound may add a NUL
_LAST_NUMBER = (1 << 63) - 1


class TooFarError(Exception):
    """The index is not the quick way to this answer."""


class MemoryOrder(Index):
    name = "$memories/order"
    prefixes = (items.PREFIX,)
    types = (items.PUT, items.REFRESHED, items.DELETED)
    needs_data = False

    def rows(self, event: Event) -> Iterator[tuple[IndexKey, Any]]:
        *labels, key = stream_parts(event.stream)
        if not _sorts(labels):
            yield (_UNSORTED,), None
            return
        for depth in range(len(labels)):
            yield (_FIRST, *labels[:depth], event.meta["first"]), labels[depth:]
        if event.type != items.DELETED:
            yield (_ITEM, *labels, event.meta["created"]), key


MEMORY_ORDER = MemoryOrder()


def _sorts(labels: list[str] | Namespace) -> bool:
    sizes = [len(label.encode("utf-8", "surrogatepass")) + label.count("\1") for label in labels]
    return max(sizes, default=0) <= _MAX_LABEL_BYTES and (
        sum(sizes) + 2 * len(sizes) <= _MAX_NAMESPACE_BYTES
    )


class Walk:
    """One listing of the items under a prefix. Any step may raise ``TooFarError``."""

    def __init__(self, store: Store, prefix: Namespace, now: datetime) -> None:
        self._store = store
        self._prefix = prefix
        self._now = now
        if not _sorts(prefix) or any(store.query(MEMORY_ORDER, (_UNSORTED,), limit=1)):
            raise TooFarError
        self._gives_up_at = thread_time() + _PATIENCE_SECONDS  # that query has caught the index up

    def first_items(self, count: int) -> list[Event]:
        proposed, found = self._in_order(), list[Event]()
        while page := [*islice(proposed, count - len(found))]:
            found += self._live(page, data=True)
        return found

    def namespaces(self, start: Namespace) -> Iterator[Namespace]:
        """Those from ``start`` on that have an item, sorted."""
        found_rows = first_rows(self._store, MEMORY_ORDER, (_ITEM, *self._prefix), (_ITEM, *start))
        firsts, size = self._patiently(found_rows), 1
        while page := [*islice(firsts, size)]:
            found = {*map(items.namespace_of, self._live(page, data=False))}
            for namespace in map(_namespace_in, page):
                rows = () if namespace in found else self._own_rows((_ITEM, *namespace))
                if namespace in found or any(self._live([row], data=False) for row in rows):
                    yield namespace
            size = min(4 * size, _NAMESPACES_PER_PAGE)

    def _in_order(self) -> Iterator[IndexRow]:
        own = self._own_rows((_ITEM, *self._prefix))
        if (first_own := next(own, None)) is not None:
            if any(self._own_rows((_FIRST, *self._prefix))):
                raise TooFarError  # no row says where it stands among the namespaces below it
            yield from chain([first_own], own)
            return
        seen = set()
        for first in self._own_rows((_FIRST, *self._prefix)):
            if (namespace := (*self._prefix, *first.value)) not in seen:
                seen.add(namespace)
                yield from self._own_rows((_ITEM, *namespace))

    def _own_rows(self, prefix: IndexKey) -> Iterator[IndexRow]:
        """The first row of each key that is this prefix and a number."""
        start = None
        while True:
            number: Any = None
            repeats = 0
            rows = self._store.query(
                MEMORY_ORDER, prefix, start=start, stop=(*prefix, _LAST_NUMBER)
            )
            for row in self._patiently(rows):
                if row.key[-1] != number:
                    number, repeats = row.key[-1], 0
                    yield row
                elif (repeats := repeats + 1) == _LONG_RUN:
                    start = (*prefix, number + 1)
                    break
            else:
                return

    def _patiently(self, rows: Iterator[IndexRow]) -> Iterator[IndexRow]:
        for row in rows:
            if thread_time() >= self._gives_up_at:
                raise TooFarError
            yield row

    def _live(self, rows: list[IndexRow], *, data: bool) -> list[Event]:
        """The last events of the items that these rows still stand for."""
        streams = [items.stream_of(_namespace_in(row), row.value) for row in rows]
        lasts = items.lasts(self._store, streams, data=data)
        return [
            last
            for row, stream in zip(rows, streams, strict=True)
            if (last := lasts.get(stream)) is not None
            and items.is_live(last, self._now)
            and last.meta["created"] == row.key[-1]
        ]


def _namespace_in(row: IndexRow) -> Namespace:
    return row.key[1:-1]  # type: ignore[return-value]
