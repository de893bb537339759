"""Reading memories, now or at a point: by key, in order, by meaning, and their namespaces."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

from eventstore import Event, InvalidInputError, Point, Store
from eventstore.toolkit import cache_section, read_together, store_local
from eventstore_projections._kit.project import local_path
from eventstore_projections._memories import items
from eventstore_projections._memories.catalog import Catalog, Entry
from eventstore_projections._memories.filters import Filter
from eventstore_projections._memories.items import Namespace
from eventstore_projections._memories.order import TooFarError, Walk

if TYPE_CHECKING:
    from eventstore_projections._memories.vectors import Space, VectorCatalog

C = TypeVar("C", bound=Catalog)
Hit = tuple[Event, float | None]

_MAX_PAGE = 2048
_MAX_WALKED_ITEMS = 500


def has_order_index(store: Store) -> bool:
    """A walk is many small reads, each of which would be a round trip to a server."""
    return local_path(store.location) is not None and not store.readonly


def to_page(offset: int, limit: int) -> slice:
    if not all(isinstance(number, int) and number >= 0 for number in (offset, limit)):
        raise InvalidInputError("limit and offset must be whole numbers from 0 up.")
    return slice(min(offset, 1 << 61), min(offset + limit, 1 << 62))


class Reader:
    """The items as of one time. Catalogs are shared by all readers of an open store."""

    def __init__(self, store: Store, at: Point | None = None) -> None:
        self._store = store
        self._at = None if at is None else store.offset_at(at)
        self._cache = store_local(store, Reader, partial(cache_section, store))
        self.now = store.now() if at is None else store.time_at(at)

    def get(self, streams: Iterable[str]) -> dict[str, Event]:
        """By stream, the last events of the items that are there."""
        lasts = items.lasts(self._store, streams, self._at)
        return {stream: last for stream, last in lasts.items() if items.is_live(last, self.now)}

    def search(self, prefix: Namespace, filter: Mapping[str, Any] | None, page: slice) -> list[Hit]:
        if not filter and page.stop <= _MAX_WALKED_ITEMS:
            with suppress(TooFarError):
                first_items = partial(self._walk(prefix).first_items, page.stop)
                return [(event, None) for event in read_together(self._store, first_items)[page]]

        def in_order() -> Iterator[tuple[Entry, None]]:
            return ((entry, None) for entry in self._listing(prefix).in_order(self.now))

        return self._hits(in_order, filter, page)

    def rank(
        self,
        prefix: Namespace,
        filter: Mapping[str, Any] | None,
        page: slice,
        space: Space,
        query: bytes,
    ) -> list[Hit]:
        def ranked() -> Iterator[tuple[Entry, float | None]]:
            catalog = self.vectors(prefix, space)
            if unindexed := len(catalog.unindexed(self.now)):
                advice = "Call reindex() to embed them." if self._at is None else ""
                warnings.warn(
                    f"Of the memories searched, {unindexed:,} had no vectors of this index's model "
                    f"and fields, and so come last, with no score. {advice}".strip(),
                    stacklevel=1,
                )
            return catalog.ranked(query, self.now)

        return self._hits(ranked, filter, page)

    def namespaces(
        self,
        prefix: Namespace,
        is_wanted: Callable[[Namespace], bool],
        max_depth: int | None,
        page: slice,
    ) -> list[Namespace]:
        def cut(starting_at: Callable[[Namespace], Iterator[Namespace]]) -> Iterator[Namespace]:
            found = filter(is_wanted, starting_at(prefix))
            while (namespace := next(found, None)) is not None:
                yield (listed := namespace[:max_depth])
                if max_depth == 0:
                    return
                if len(listed) == max_depth:  # go on after all that lies below it
                    found = filter(is_wanted, starting_at((*listed[:-1], listed[-1] + "\0")))

        def paged(starting_at: Callable[[Namespace], Iterator[Namespace]]) -> list[Namespace]:
            return [*islice(cut(starting_at), page.start, page.stop)]

        with suppress(TooFarError):
            return read_together(self._store, partial(paged, self._walk(prefix).namespaces))
        return paged(partial(self._listing(prefix).namespaces, now=self.now))

    def vectors(self, prefix: Namespace, space: Space) -> VectorCatalog:
        from eventstore_projections._memories.vectors import VectorCatalog

        return self._catalog(_key(prefix, space), partial(VectorCatalog, prefix, space))

    def _hits(
        self,
        candidates: Callable[[], Iterator[tuple[Entry, float | None]]],
        fields: Mapping[str, Any] | None,
        page: slice,
    ) -> list[Hit]:
        count = page.stop - page.start
        if not fields:
            return [*islice(self._read(islice(candidates(), page.start, None), count), count)]
        wanted = Filter(fields)
        hits = (hit for hit in self._read(candidates(), page.stop) if wanted.test(hit[0].data))
        found = [*islice(hits, page.start, page.stop)]
        if wanted.doubts and not found:
            warnings.warn(
                f"The filter found nothing. {wanted.doubts[0]!r:.100} is no operator that can "
                "stand there, and so was taken for the name of a field.",
                stacklevel=1,
            )
        return found

    def _read(self, candidates: Iterator[tuple[Entry, float | None]], size: int) -> Iterator[Hit]:
        """With their values, in pages that begin at ``size`` and grow."""
        while some := [*islice(candidates, min(size, _MAX_PAGE))]:
            found = read_together(self._store, partial(self._versions, [e for e, _ in some]))
            yield from ((found[e.stream], score) for e, score in some if e.stream in found)
            size *= 4

    def _versions(self, entries: list[Entry]) -> dict[str, Event]:
        """By stream: the very versions that were ranked, or the successors of those that went."""
        found = {it.stream: it for it in self._store.events_at([e.offset for e in entries])}
        return found | self.get(entry.stream for entry in entries if entry.stream not in found)

    def _walk(self, prefix: Namespace) -> Walk:
        is_warm = not self._store.in_transaction and self._cache.get(_key(prefix)) is not None
        if is_warm or self._at is not None or not has_order_index(self._store):
            raise TooFarError
        return Walk(self._store, prefix, self.now)

    def _listing(self, prefix: Namespace) -> Catalog:
        return self._catalog(_key(prefix), partial(Catalog, prefix))

    def _catalog(self, key: Hashable, make: Callable[[], C]) -> C:
        store, cache = self._store, self._cache
        if self._at is not None or store.in_transaction:  # which may yet be undone
            (private := make()).load(store, self._at)
            return private
        catalog: C | None = cache.get(key)
        while catalog is None or not catalog.catch_up(store):
            cache.put(key, catalog := make(), 0)  # so that other threads wait for this one's load
        cache.put(key, catalog, catalog.size_bytes)
        if cache.get(key) is None and catalog.size_bytes > 1 << 20:
            warnings.warn(
                f"The memories searched need {catalog.size_bytes / 1e6:,.0f} MB of cache, and so "
                "are read anew for every search. Give eventstore.open() a larger cache_bytes.",
                stacklevel=1,
            )
        return catalog


def _key(prefix: Namespace, space: Space | None = None) -> Hashable:
    """A forked child starts afresh: a thread that it lacks may have held a catalog's lock."""
    return os.getpid(), items.stream_of(prefix, ""), space
