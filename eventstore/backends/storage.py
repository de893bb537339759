"""The published form of a backend: one connection to three ordered tables of bytes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import TypeVar

from eventstore.backends.interface import Item

T = TypeVar("T")

_PAGE = 1000


class Storage(ABC):
    """One connection to three tables, numbered 0 to 2, that each map bytes to bytes in order.

    The store makes as many connections as it needs, lends each to one thread at a time, and closes
    them before a fork and after a failure. Keys have 1 to 511 bytes. A range holds the keys with
    ``low <= key < high``. Tables are used only from within ``transact``.
    """

    is_remote = True
    """Whether a request may wait for a network, and so must stay off an event loop."""

    @abstractmethod
    def __init__(self, url: str, *, create: bool) -> None:
        """Connect. Make a missing store if ``create``, and else raise ``StoreNotFoundError``."""

    @abstractmethod
    def transact(self, work: Callable[[], T], *, write: bool) -> T:
        """Return ``work()``, run on one unchanging view of every commit that has returned.

        To ``write``, first wait until no other connection does. Return only once the changes are
        durable; if ``work`` raises, keep none. Readers and the writer do not wait for each other.
        """

    @abstractmethod
    def scan(self, table: int, low: bytes, high: bytes, limit: int, reverse: bool) -> list[Item]:
        """The first ``limit`` pairs of key and value in a range, from either end."""

    @abstractmethod
    def put(self, table: int, items: Sequence[Item]) -> None:
        """Add or replace pairs of key and value. Of two with one key, the later stays."""

    @abstractmethod
    def delete(self, table: int, keys: Sequence[bytes]) -> None:
        """Remove those of the keys that are there."""

    @abstractmethod
    def size_bytes(self) -> int:
        """The space that the store takes."""

    @abstractmethod
    def close(self) -> None:
        """Let go of the connection."""

    def get_many(self, table: int, keys: Sequence[bytes]) -> list[bytes | None]:
        """Optional, for speed: the value of each key, or ``None``."""
        found = self.last_of(table, [(key, key + b"\0") for key in keys])
        return [None if item is None else item[1] for item in found]

    def last_of(self, table: int, ranges: Sequence[tuple[bytes, bytes]]) -> list[Item | None]:
        """Optional, for speed: the last pair of each range, or ``None``."""
        return [next(iter(self.scan(table, low, high, 1, True)), None) for low, high in ranges]

    def keys(self, table: int, low: bytes, high: bytes) -> list[bytes]:
        """Optional, for speed: all keys of a range, in order."""
        found: list[bytes] = []
        while page := self.scan(table, low, high, _PAGE, False):
            found += (key for key, _ in page)
            low = found[-1] + b"\0"
        return found

    def now(self) -> datetime:
        """Optional: the time in UTC, by a clock that all machines of the store share."""
        return datetime.now(UTC)

    def check(self) -> None:  # noqa: B027
        """Optional: raise ``CorruptionError`` if the storage's own structure is damaged."""

    def reclaim(self) -> None:  # noqa: B027
        """Optional: leave no byte of what was deleted. It is called outside any transaction."""
