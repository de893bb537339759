"""The one cache of an open store. All that is remembered for speed shares its budget.

When it is full, the entries that were used longest ago go. It takes no lock, since a signal handler
may read the store, and a fork may come at any time. Each step is one atomic call to a dict, and a
race can only cost an entry that has to be made again.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_ENTRY_BYTES = 300  # what Python spends on an entry beyond its content

_Key = tuple["CacheSection[Any]", Hashable]


class Cache:
    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.size_bytes = 0
        self.entries: OrderedDict[_Key, tuple[Any, int]] = OrderedDict()
        """By section and key, the least recently used first: a value and its size."""

    def put(self, key: _Key, value: object, size_bytes: int) -> None:
        entry = value, size_bytes + _ENTRY_BYTES
        if entry[1] > self.max_bytes:
            self.discard(key)
            return
        while self.entries.setdefault(key, entry) is not entry:
            self.discard(key)
        self.size_bytes += entry[1]
        key[0]._keys.add(key)
        try:
            while self.size_bytes > self.max_bytes:
                oldest, (_, freed_bytes) = self.entries.popitem(last=False)
                self.size_bytes -= freed_bytes
                oldest[0]._keys.discard(oldest)
        except KeyError:  # a Ctrl-C once came between two steps, and the count was off
            self.size_bytes = 0

    def discard(self, key: _Key) -> None:
        key[0]._keys.discard(key)
        if entry := self.entries.pop(key, None):
            self.size_bytes -= entry[1]

    def clear(self) -> None:
        for key in list(dict.keys(self.entries)):  # an atomic copy
            self.discard(key)


class CacheSection(Generic[T]):
    """One user's part of a store's cache, with keys of its own. Any entry may go at any time."""

    def __init__(self, _cache: Cache) -> None:
        self._cache = _cache
        self._entries = _cache.entries
        self._keys: set[_Key] = set()

    def get(self, key: Hashable) -> T | None:
        """The value, or ``None`` if it is not there."""
        if (entry := self._entries.get(own := (self, key))) is None:
            return None
        try:  # noqa: SIM105 (``suppress`` would triple the cost of a hit)
            self._entries.move_to_end(own)
        except KeyError:
            pass
        return entry[0]  # type: ignore[no-any-return]

    def put(self, key: Hashable, value: T, size_bytes: int) -> None:
        """Keep a value that takes about ``size_bytes`` of memory. Put it again if it has grown."""
        self._cache.put((self, key), value, size_bytes)

    def discard(self, key: Hashable) -> None:
        """Forget one entry."""
        self._cache.discard((self, key))

    def clear(self) -> None:
        """Forget every entry of this section."""
        for key in self._keys.copy():
            self._cache.discard(key)
