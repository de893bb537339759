"""A transaction on a server, which asks as seldom as it can.

All logs of a database share one map, in which a key is the log's id, the table and the table's own
key. Changes wait here until a range is read that holds one, until they are many, or until the end.
A writer also remembers what it read and wrote, and so finds its own latest events without asking.
"""

from __future__ import annotations

import os
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple, TypeVar

from eventstore._cache import CacheSection
from eventstore._errors import CorruptionError, StoreClosedError
from eventstore.backends.interface import LOG, ROWS, Item
from eventstore.backends.server.address import LOG_ID_BYTES
from eventstore.backends.server.driver import Interrupted, Range, Session
from eventstore.backends.server.range_cache import Bucket, RangeCache

T = TypeVar("T")

_PREFIX_BYTES = LOG_ID_BYTES + 1
_REQUEST_KEYS = 2048
_REQUEST_BYTES = 4 * 1024 * 1024


class CarriedCache(NamedTuple):
    """What a committed transaction leaves to its writer's next one."""

    token: bytes
    cache: RangeCache


class Transaction:
    """The backend's ``Reader`` and ``Writer``."""

    def __init__(self, session: Session, log_id: bytes) -> None:
        self._session = session
        self._log_id = log_id
        self._process = os.getpid()
        self._failure: BaseException | None = None
        self._locked_at: datetime | None = None
        self._cache: RangeCache | None = None
        self._changes: dict[bytes, bytes | None] = {}
        self._changes_bytes = 0
        self.has_changed = False

    def _ask(self, request: Callable[[Session], T]) -> T:
        """A failure is final, even if the caller's code catches it and carries on."""
        if os.getpid() != self._process:
            raise StoreClosedError("This transaction belongs to the process that forked.")
        if self._failure is not None:
            raise self._failure
        try:
            return request(self._session)
        except BaseException as error:
            self._failure = error
            if isinstance(error, Interrupted):
                error.is_unwinding = True
            raise

    def _prefix(self, table: int) -> bytes:
        return self._log_id + table.to_bytes()

    def lock(self, carried: CarriedCache | None, buckets: CacheSection[Bucket]) -> CarriedCache:
        """Become the writer. The result holds only once this transaction has committed."""
        token, (low, high) = os.urandom(8), (self._prefix(LOG), self._prefix(LOG + 1))
        lock = self._ask(lambda session: session.lock(self._log_id, token, (low, high)))
        self._locked_at = lock.time
        if carried is not None and carried.token == lock.previous_token:
            self._cache = carried.cache
        else:
            self._cache = RangeCache(buckets)
            if lock.last_record is not None:
                self._cache.learn(lock.last_record[0], high, [lock.last_record])
        return CarriedCache(token, self._cache)

    def _cache_of(self, table: int) -> RangeCache | None:
        return self._cache if table in (LOG, ROWS) else None

    def now(self) -> datetime:
        """For a writer, the time stands still from when it got the lock."""
        return self._locked_at or self._ask(lambda session: session.now())

    def size_bytes(self) -> int:
        self._flush()
        tables = self._prefix(LOG), self._prefix(ROWS + 1)
        return self._ask(lambda session: session.size_bytes(*tables))

    def get_many(self, table: int, keys: Sequence[bytes]) -> list[bytes | None]:
        prefix, changes, cache = self._prefix(table), self._changes, self._cache_of(table)
        wanted = [prefix + key for key in keys]
        found: dict[bytes, bytes] = {}
        unknown = []
        for key in wanted:
            if cache and (items := cache.recall(key, key + b"\x00", 1, False)) is not None:
                found.update(items)
            elif key not in changes:
                unknown.append(key)
        for some in _slices(unknown):
            found |= self._ask(lambda session: session.get_many(some))  # noqa: B023
        return [changes[key] if key in changes else found.get(key) for key in wanted]

    def scan(self, table: int, low: bytes, high: bytes, limit: int, reverse: bool) -> list[Item]:
        if not limit:
            return []
        prefix, cache = self._prefix(table), self._cache_of(table)
        low, high = prefix + low, prefix + high
        found = cache.recall(low, high, limit, reverse) if cache else None
        if found is None:
            self._flush_within([(low, high)])
            found = self._ask(lambda session: session.scan(low, high, limit, reverse))
        return [_unprefixed(item) for item in found]

    def keys(self, table: int, low: bytes, high: bytes) -> list[bytes]:
        return [key for key, _ in self.scan(table, low, high, 1 << 30, False)]

    def last_of(self, table: int, ranges: Sequence[Range]) -> list[Item | None]:
        prefix, cache = self._prefix(table), self._cache_of(table)
        wanted = [(prefix + low, prefix + high) for low, high in ranges]
        found = {each: cache.recall(*each, 1, True) if cache else None for each in wanted}
        for some in _slices([each for each, items in found.items() if items is None]):
            self._flush_within(some)
            lasts = self._ask(lambda session: session.last_of(some))  # noqa: B023
            for (low, high), last in zip(some, lasts, strict=True):
                found[low, high] = items = [] if last is None else [last]
                if cache:
                    cache.learn(low if last is None else last[0], high, items)
        return [_unprefixed(one[0]) if (one := found[each]) else None for each in wanted]

    def append(self, records: Sequence[Item]) -> None:
        if records:
            (last,) = self.last_of(LOG, [(b"\x00", b"\xff" * 9)])
            if last is not None and records[0][0] <= last[0]:
                raise CorruptionError("the log holds a record past its head")
            self._change(LOG, records)

    def put(self, table: int, items: Sequence[Item]) -> None:
        self._change(table, items)

    def delete(self, table: int, keys: Sequence[bytes]) -> None:
        self._change(table, ((key, None) for key in keys))

    def clear(self, table: int, low: bytes, high: bytes) -> None:
        low, high = self._prefix(table) + low, self._prefix(table) + high
        self.has_changed = True
        self._flush_within([(low, high)])
        self._ask(lambda session: session.clear(low, high))
        if cache := self._cache_of(table):
            cache.cleared(low, high)

    def _change(self, table: int, changes: Iterable[tuple[bytes, bytes | None]]) -> None:
        prefix, cache = self._prefix(table), self._cache_of(table)
        for key, value in changes:
            key, self.has_changed = prefix + key, True
            self._changes[key] = value
            self._changes_bytes += len(value or b"")
            if cache:
                cache.learn(key, key + b"\x00", [] if value is None else [(key, value)])
            if len(self._changes) >= _REQUEST_KEYS or self._changes_bytes >= _REQUEST_BYTES:
                self._flush()

    def _flush_within(self, ranges: Sequence[Range]) -> None:
        changed = sorted(self._changes)
        if any(bisect_left(changed, low) < bisect_left(changed, high) for low, high in ranges):
            self._flush()

    def _flush(self) -> None:
        changes, self._changes, self._changes_bytes = self._changes, {}, 0
        if changes:
            items = sorted((key, value) for key, value in changes.items() if value is not None)
            deleted = [key for key, value in changes.items() if value is None]
            self._ask(lambda session: session.change(items, deleted))

    def prepare(self) -> None:
        """Hand over the last changes. Until ``commit``, a failure means that nothing was done."""
        self._ask(lambda _: self._flush())

    def commit(self) -> None:
        self._ask(lambda session: session.commit())

    def end(self) -> None:
        if isinstance(self._failure, Interrupted):
            self._failure.is_unwinding = False
        if os.getpid() == self._process:
            self._session.end()


def _unprefixed(item: Item) -> Item:
    return item[0][_PREFIX_BYTES:], item[1]


def _slices(items: list[T]) -> Iterable[list[T]]:
    return (items[start : start + _REQUEST_KEYS] for start in range(0, len(items), _REQUEST_KEYS))
