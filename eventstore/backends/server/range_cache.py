"""What a writer knows of a server's map without asking: some ranges, and every item in them.

It stays true from one transaction to the next for as long as nobody else commits to the log.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from eventstore.backends.interface import Item

_MAX_BYTES = 128 * 1024
_ENTRY_BYTES = 150  # what Python spends on an entry beyond its content


class Memory:
    """It is emptied when full: what is in use soon comes back."""

    def __init__(self) -> None:
        self._forget()

    def _forget(self) -> None:
        self._edges: list[bytes] = []  # in order: where a known range starts, where it ends, ...
        self._items: list[Item] = []
        self._size_bytes = 0

    def learn(self, low: bytes, high: bytes, items: Sequence[Item]) -> None:
        """Note that a range holds just these items, which are in order."""
        self._size_bytes += sum(_ENTRY_BYTES + len(key) + len(value) for key, value in items)
        self._size_bytes += _ENTRY_BYTES + len(low) + len(high)
        if self._size_bytes > _MAX_BYTES:
            self._forget()
        elif low < high:
            self._items[self._slice(low, high)] = items
            first, last = bisect_left(self._edges, low), bisect_right(self._edges, high)
            self._edges[first:last] = [low][first % 2 :] + [high][last % 2 :]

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
