"""Writing to a server in few round trips.

Changes wait here until a range is read that holds one, until they are many, or until the end. A
writer also carries what it read and wrote to its next transaction, and so finds its own latest
events without asking. Such a transaction takes two round trips: to lock, and to commit.

An append can do with one. It is first run *optimistically*: without the lock, on what is carried.
If that was enough, one message locks the head, checks that nobody else has committed since, and
commits. If not, the append is run again under the lock, and what it lacked is asked for with that.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple, cast

from eventstore._cache import CacheSection
from eventstore._errors import CorruptionError
from eventstore.backends.interface import LOG, PIECES, ROWS, Item
from eventstore.backends.server import read_ahead
from eventstore.backends.server.address import LOG_ID_BYTES
from eventstore.backends.server.clock import Clock
from eventstore.backends.server.driver import Answer, Change, OptimisticSession, Scan, Session
from eventstore.backends.server.range_cache import Bucket, RangeCache, Ranges
from eventstore.backends.server.view import REQUEST_KEYS, Unknown, View

_REQUEST_BYTES = 4 * 1024 * 1024
_MAX_UNASKED_PIECES = 32


class Carried(NamedTuple):
    """What a committed transaction leaves to its writer's next one."""

    token: bytes
    cache: RangeCache
    """Of pieces, it has the keys alone."""
    clock: Clock
    was_alone: bool
    """Whether the commit before was this writer's too. If not, the next is unlikely to be."""


class Transaction(View):
    """The backend's ``Writer``. It begins optimistic, and is so until ``lock``."""

    def __init__(
        self,
        session: Session,
        log_id: bytes,
        carried: Carried | None,
        buckets: CacheSection[Bucket],
    ) -> None:
        super().__init__(session, log_id)
        self.is_shared, self._may_ask = True, False
        self._token = os.urandom(8)
        self._carried = carried
        self._buckets = buckets
        self._clock = carried.clock if carried else Clock()
        self._is_alone = bool(carried and carried.was_alone)
        self._cache = carried.cache if carried and carried.was_alone else RangeCache(buckets)
        self._time = self._clock.latest_possible()
        self._changes = Ranges()
        self._is_locked = self.has_changed = False

    @property
    def can_be_optimistic(self) -> bool:
        return isinstance(self._session, OptimisticSession)

    def lock(self, needed: Unknown) -> None:
        """Become the writer, and forget what an optimistic run changed."""
        carried = None if self.has_changed else self._carried
        self._known, self._changes, self.has_changed = Ranges(), Ranges(), False
        self._is_locked = self._may_ask = True
        keys, scans = [*needed.keys][:REQUEST_KEYS], self._widened([*needed.scans][:REQUEST_KEYS])
        if self._session.has_one_message_fetch:
            scans.append(read_ahead.head(self._log_id))
        started = time.monotonic()
        self._ask(lambda session: session.lock(self._token))
        answer = self._request(keys, scans)
        self._time = cast(datetime, answer.time)
        self._clock.note(started, self._time)
        self._is_alone = self._carried is not None and self._carried.token == answer.token
        self._cache = carried.cache if carried and self._is_alone else RangeCache(self._buckets)
        self._learn_from(keys, scans, answer)

    def now(self) -> datetime:
        """The time stands still from when it got the lock."""
        if self._time is None:
            raise Unknown
        return self._time

    def size_bytes(self) -> int:
        self._flush()
        return super().size_bytes()

    def unsure_pieces(self, keys: list[bytes]) -> list[bytes]:
        """A lone writer knows the pieces that it reuses. Others are new, or cheap to put again."""
        prefix, unknown, missing = self._prefix(PIECES), list[bytes](), list[bytes]()
        for key in keys:
            point = prefix + key, prefix + key + b"\x00", 1, False
            if (found := self._recall(*point)) is None:
                found = self._cache.recall(*point)
            if not found:
                (unknown if found is None else missing).append(key)
        if self._is_alone and len(unknown) <= _MAX_UNASKED_PIECES:
            return missing + unknown
        stored = zip(unknown, self.get_many(PIECES, unknown), strict=True)
        return missing + [key for key, value in stored if value is None]

    def _recall(self, low: bytes, high: bytes, limit: int, reverse: bool) -> list[Item] | None:
        has_values = low[LOG_ID_BYTES] in (LOG, ROWS)
        for memory in (self._changes, self._known, self._cache)[: 3 if has_values else 2]:
            if (found := memory.recall(low, high, limit, reverse)) is not None:
                return found
        return None

    def _learn(self, low: bytes, high: bytes, items: Sequence[Item]) -> None:
        super()._learn(low, high, items)
        if low[LOG_ID_BYTES] == PIECES:
            self._cache.learn(low, high, [(key, b"") for key, _ in items])
        elif low[LOG_ID_BYTES] in (LOG, ROWS):
            self._cache.learn(low, high, items)

    def _request(self, keys: list[bytes], scans: list[Scan]) -> Answer:
        if not self._is_locked:
            raise Unknown
        if any(self._changes.overlaps(scan.low, scan.high) for scan in scans):
            self._flush()
        return super()._request(keys, scans)

    # Changing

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
        if low < high and self._recall(low, high, 1, False) != []:
            if table <= ROWS:
                self._cache.cleared(low, high)
            self._replace(low, high, [])

    def _change(self, table: int, changes: Iterable[tuple[bytes, bytes | None]]) -> None:
        prefix = self._prefix(table)
        for key, value in changes:
            key = prefix + key
            self._replace(key, key + b"\x00", [] if value is None else [(key, value)])

    def _replace(self, low: bytes, high: bytes, items: list[Item]) -> None:
        self.has_changed = True
        self._changes.learn(low, high, items)
        self._learn(low, high, items)
        if len(self._changes) >= REQUEST_KEYS or self._changes.size_bytes >= _REQUEST_BYTES:
            self._flush()

    def _take_change(self) -> Change:
        changes, self._changes = self._changes, Ranges()
        put = {key for key, _ in changes.items}
        deleted = [low for low, high in changes if high == low + b"\x00" and low not in put]
        return Change(changes.items, deleted, [it for it in changes if it[1] != it[0] + b"\x00"])

    def _flush(self) -> None:
        if not self._is_locked:
            raise Unknown
        if self._changes:
            change = self._take_change()
            self._ask(lambda session: session.change(change))
            self._forget_if_full()

    # Ending

    def prepare(self) -> None:
        """Hand over the last changes. Until ``commit``, a failure means that nothing was done."""
        self._ask(lambda _: self._flush())

    def commit(self) -> None:
        self._ask(lambda session: session.commit())

    def commit_optimistically(self) -> bool:
        """False if nothing was done, as what the transaction relied on may not be so."""
        change, carried, when = self._take_change(), self._carried, self._time
        if change.cleared or carried is None or when is None:
            return False
        session, started = cast(OptimisticSession, self._session), time.monotonic()
        done = self._ask(lambda _: session.commit_if(carried.token, self._token, when, change))
        if done is None:
            self._clock = Clock()  # which may have been the cause
        else:
            self._clock.note(started, done)
        return done is not None

    def to_carry(self) -> Carried:
        """It holds only once this transaction has committed."""
        return Carried(self._token, self._cache, self._clock, self._is_alone)
