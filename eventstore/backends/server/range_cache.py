"""What is known of a server's map without asking: some ranges, and every item in them.

A transaction keeps all that it learns. A writer also carries some of it to its next transaction,
where it stays true for as long as nobody else commits to the log. Such a series of transactions is
one *epoch*, and what an earlier epoch learned is ignored.

What is carried lies in the store's cache. A range cannot be looked up in a hash table, so the keys
are divided into *buckets*: those with the same first bytes, such as the index entries of one
stream. A bucket is one entry of the cache, and comes and goes whole. A range that spans several
buckets is never carried.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

from eventstore._cache import CacheSection
from eventstore._format import rows
from eventstore.backends.interface import LOG, ROWS, Item
from eventstore.backends.server.address import LOG_ID_BYTES

_MAX_BUCKET_BYTES = 128 * 1024
_ITEM_BYTES = 150  # what Python spends on an item beyond its content
_SHARED_BYTES = 9  # of a key: the start of its stream's or projection's id, after a row's kind
_BY_ID = (rows.STREAM_ENTRY, rows.INDEX_ROW, rows.BACK_REFERENCE, rows.SNAPSHOT)


class Ranges:
    def __init__(self) -> None:
        self._edges: list[bytes] = []  # in order: where a known range starts, where it ends, ...
        self.items: list[Item] = []
        self._items_bytes = 0

    def __len__(self) -> int:
        return len(self._edges) // 2

    def __iter__(self) -> Iterator[tuple[bytes, bytes]]:
        return zip(self._edges[::2], self._edges[1::2], strict=True)

    @property
    def size_bytes(self) -> int:
        return self._items_bytes + _ITEM_BYTES * len(self._edges)

    def learn(self, low: bytes, high: bytes, items: Sequence[Item]) -> None:
        """Note that a range holds just these items, which are in order."""
        if low < high:
            self._replace(self._slice(low, high), items)
            first, last = bisect_left(self._edges, low), bisect_right(self._edges, high)
            self._edges[first:last] = [low][first % 2 :] + [high][last % 2 :]

    def _replace(self, old: slice, items: Sequence[Item]) -> None:
        self._items_bytes += _size_of(items) - _size_of(self.items[old])
        self.items[old] = items

    def recall(self, low: bytes, high: bytes, limit: int, reverse: bool) -> list[Item] | None:
        """What a scan would find, if that is known."""
        edge = bisect_left(self._edges, high) if reverse else bisect_right(self._edges, low)
        if edge % 2 == 0:
            return None
        start, end = self._edges[edge - 1 : edge + 1]
        known = self._slice(max(low, start), min(high, end))
        first, past = known.start, known.stop
        if past - first < limit and not (start <= low and high <= end):
            return None
        if reverse:
            return self.items[max(first, past - limit) : past][::-1]
        return self.items[first : min(past, first + limit)]

    def overlaps(self, low: bytes, high: bytes) -> bool:
        first = bisect_right(self._edges, low)
        return first % 2 == 1 or first < bisect_left(self._edges, high)

    def _slice(self, low: bytes, high: bytes) -> slice:
        return slice(bisect_left(self.items, (low, b"")), bisect_left(self.items, (high, b"")))


class Bucket(Ranges):
    """When it is full, its lowest keys go: those are the oldest offsets."""

    def __init__(self, epoch: object = None) -> None:
        super().__init__()
        self.epoch = epoch

    def learn(self, low: bytes, high: bytes, items: Sequence[Item]) -> None:
        super().learn(low, high, items)
        while self.size_bytes > _MAX_BUCKET_BYTES:
            self._forget_the_lowest()

    def _forget_the_lowest(self) -> None:
        if self.items and self.items[0][0] < self._edges[1]:
            self._edges[0] = self.items[0][0] + b"\x00"
            self._replace(slice(1), [])
            if self._edges[0] < self._edges[1]:
                return
        del self._edges[:2]


def _size_of(items: Sequence[Item]) -> int:
    return sum(_ITEM_BYTES + len(key) + len(value) for key, value in items)


class RangeCache:
    """``learn`` and ``recall``, as for ``Ranges``, over all keys of one log."""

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
    table, kind = low[LOG_ID_BYTES], low[LOG_ID_BYTES + 1 : LOG_ID_BYTES + 2]
    shared = 0 if table == LOG else 1 if table == ROWS and kind not in _BY_ID else _SHARED_BYTES
    name = low[: (length := LOG_ID_BYTES + 1 + shared)]
    return name if len(name) == length and high <= rows.past(name) else None
