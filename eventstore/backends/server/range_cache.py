"""What a writer knows of a server's map without asking: some ranges, and every item in them.

It stays true from one transaction to the next for as long as nobody else commits to the log. Such a
series of transactions is one *epoch*, and what an earlier epoch learned is ignored.

A range cannot be looked up in a hash table, so the keys are divided into *buckets*: those with the
same first bytes, such as the index entries of one stream. A bucket is one entry of the store's
cache, and comes and goes whole. A range that spans several buckets is never known.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from eventstore._cache import CacheSection
from eventstore._format.rows import past
from eventstore.backends.interface import LOG, Item
from eventstore.backends.server.address import LOG_ID_BYTES

_MAX_BUCKET_BYTES = 128 * 1024
_ITEM_BYTES = 150  # what Python spends on an item beyond its content
_SHARED_BYTES = 9  # of a row's key: its kind, and the start of its stream's or projection's id


class Bucket:
    """When it is full, its lowest keys go: those are the oldest offsets."""

    def __init__(self, epoch: object = None) -> None:
        self.epoch = epoch
        self._edges: list[bytes] = []  # in order: where a known range starts, where it ends, ...
        self._items: list[Item] = []
        self._items_bytes = 0

    @property
    def size_bytes(self) -> int:
        return self._items_bytes + _ITEM_BYTES * len(self._edges)

    def learn(self, low: bytes, high: bytes, items: Sequence[Item]) -> None:
        """Note that a range holds just these items, which are in order."""
        if low < high:
            self._replace(self._slice(low, high), items)
            first, last = bisect_left(self._edges, low), bisect_right(self._edges, high)
            self._edges[first:last] = [low][first % 2 :] + [high][last % 2 :]
        while self.size_bytes > _MAX_BUCKET_BYTES:
            self._forget_the_lowest()

    def _forget_the_lowest(self) -> None:
        if self._items and self._items[0][0] < self._edges[1]:
            self._edges[0] = self._items[0][0] + b"\x00"
            self._replace(slice(1), [])
            if self._edges[0] < self._edges[1]:
                return
        del self._edges[:2]

    def _replace(self, old: slice, items: Sequence[Item]) -> None:
        self._items_bytes += _size_of(items) - _size_of(self._items[old])
        self._items[old] = items

    def recall(self, low: bytes, high: bytes, limit: int, reverse: bool) -> list[Item] | None:
        """What a scan would find, if that is known."""
        edge = bisect_left(self._edges, high)
        if edge % 2 == 0:
            return None
        known_from = self._edges[edge - 1]
        items = self._items[self._slice(max(low, known_from), high)]
        if known_from <= low or (reverse and len(items) >= limit):
            return (items[::-1] if reverse else items)[:limit]
        return None

    def _slice(self, low: bytes, high: bytes) -> slice:
        return slice(bisect_left(self._items, (low, b"")), bisect_left(self._items, (high, b"")))


def _size_of(items: Sequence[Item]) -> int:
    return sum(_ITEM_BYTES + len(key) + len(value) for key, value in items)


class RangeCache:
    """``learn`` and ``recall``, as for a bucket, over all keys of one log."""

    def __init__(self, buckets: CacheSection[Bucket]) -> None:
        self._buckets = buckets
        self._epoch = object()

    def learn(self, low: bytes, high: bytes, items: Sequence[Item]) -> None:
        if (name := _bucket_of(low, high)) is not None:
            bucket = self._current(name) or Bucket(self._epoch)
            bucket.learn(low, high, items)
            self._buckets.put(name, bucket, bucket.size_bytes)

    def cleared(self, low: bytes, high: bytes) -> None:
        if _bucket_of(low, high) is None:
            self._epoch = object()
        self.learn(low, high, [])

    def recall(self, low: bytes, high: bytes, limit: int, reverse: bool) -> list[Item] | None:
        bucket = self._current(_bucket_of(low, high))
        return None if bucket is None else bucket.recall(low, high, limit, reverse)

    def _current(self, name: bytes | None) -> Bucket | None:
        bucket = self._buckets.get(name)
        return bucket if bucket and bucket.epoch is self._epoch else None


def _bucket_of(low: bytes, high: bytes) -> bytes | None:
    """The start that all keys of a range share, if that is long enough to name a bucket."""
    length = LOG_ID_BYTES + 1 + (0 if low[LOG_ID_BYTES] == LOG else _SHARED_BYTES)
    name = low[:length]
    return name if len(name) == length and high <= past(name) else None
