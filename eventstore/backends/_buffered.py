"""A transaction on a server, which asks as seldom as it can.

All logs of a database share one map, in which a key is the log's id, the table and the table's own
key. Changes wait here until a range is read that holds one, until they are many, or until the end.
"""

from __future__ import annotations

import os
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import TypeVar

from eventstore._errors import CorruptionError, StoreClosedError
from eventstore.backends._address import LOG_ID_BYTES
from eventstore.backends._base import LOG, ROWS, Item
from eventstore.backends._driver import Interrupted, Range, Session

T = TypeVar("T")

_PREFIX_BYTES = LOG_ID_BYTES + 1
_REQUEST_KEYS = 2048
_REQUEST_BYTES = 4 * 1024 * 1024


class Transaction:
    """The backend's ``Reader`` and ``Writer``."""

    def __init__(self, session: Session, log_id: bytes) -> None:
        self._session = session
        self._log_id = log_id
        self._process = os.getpid()
        self._failure: BaseException | None = None
        self._locked_at: datetime | None = None
        self._last_record: Item | None = None  # None also where it is not known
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

    def lock(self) -> None:
        records = self._prefix(LOG), self._prefix(LOG + 1)
        self._locked_at, last = self._ask(lambda session: session.lock(self._log_id, records))
        self._last_record = last and _unprefixed(last)

    def now(self) -> datetime:
        """For a writer, the time stands still from when it got the lock."""
        return self._locked_at or self._ask(lambda session: session.now())

    def size_bytes(self) -> int:
        self._flush()
        tables = self._prefix(LOG), self._prefix(ROWS + 1)
        return self._ask(lambda session: session.size_bytes(*tables))

    def get_many(self, table: int, keys: Sequence[bytes]) -> list[bytes | None]:
        prefix, changes = self._prefix(table), self._changes
        wanted = [prefix + key for key in keys]
        found: dict[bytes, bytes] = {}
        for some in _slices([key for key in wanted if key not in changes]):
            found |= self._ask(lambda session: session.get_many(some))  # noqa: B023
        return [changes[key] if key in changes else found.get(key) for key in wanted]

    def scan(self, table: int, low: bytes, high: bytes, limit: int, reverse: bool) -> list[Item]:
        if not limit:
            return []
        (bounds,) = self._ready_to_read(table, [(low, high)])
        found = self._ask(lambda session: session.scan(*bounds, limit, reverse))
        return [_unprefixed(item) for item in found]

    def last_of(self, table: int, ranges: Sequence[Range]) -> list[Item | None]:
        last = self._last_record
        if table == LOG and last and all(low <= last[0] < high for low, high in ranges):
            return [last] * len(ranges)
        found: list[Item | None] = []
        for some in _slices(self._ready_to_read(table, ranges)):
            found += self._ask(lambda session: session.last_of(some))  # noqa: B023
        return [item and _unprefixed(item) for item in found]

    def _ready_to_read(self, table: int, ranges: Sequence[Range]) -> list[Range]:
        """The ranges as the server knows them, once it has every change within them."""
        prefix, changed = self._prefix(table), sorted(self._changes)
        bounds = [(prefix + low, prefix + high) for low, high in ranges]
        if any(bisect_left(changed, low) < bisect_left(changed, high) for low, high in bounds):
            self._flush()
        return bounds

    def append(self, records: Sequence[Item]) -> None:
        if records:
            (last,) = self.last_of(LOG, [(b"", b"\xff" * 512)])
            if last is not None and records[0][0] <= last[0]:
                raise CorruptionError("the log holds a record past its head")
            self._change(LOG, records)
            self._last_record = records[-1]

    def put(self, table: int, items: Sequence[Item]) -> None:
        self._change(table, items)

    def delete(self, table: int, keys: Sequence[bytes]) -> None:
        self._change(table, ((key, None) for key in keys))

    def clear(self, table: int, low: bytes, high: bytes) -> None:
        (bounds,) = self._ready_to_read(table, [(low, high)])
        self._note_change(table)
        self._ask(lambda session: session.clear(*bounds))

    def _note_change(self, table: int) -> None:
        self.has_changed = True
        if table == LOG:
            self._last_record = None

    def _change(self, table: int, changes: Iterable[tuple[bytes, bytes | None]]) -> None:
        prefix = self._prefix(table)
        self._note_change(table)
        for key, value in changes:
            self._changes[prefix + key] = value
            self._changes_bytes += len(value or b"")
            if len(self._changes) >= _REQUEST_KEYS or self._changes_bytes >= _REQUEST_BYTES:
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
