"""What a backend is: three ordered tables of bytes, changed atomically by one writer at a time.

Work is handed over as a function, so that a backend can run it again after it has grown a file or
lost a connection. Requests take many keys, so that a server is asked few times.
"""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any, Protocol, TypeVar, runtime_checkable

from eventstore._errors import ConflictError, InvalidInputError, ProjectionError, reentry_error
from eventstore.backends.keys import Key

FORMAT_VERSION = 1

LOG, PIECES, ROWS = range(3)

Item = tuple[bytes, bytes]
T = TypeVar("T")


class Reader(Protocol):
    """One consistent view. Keys have 1 to 511 bytes; ranges hold ``low <= key < high``."""

    def get_many(self, table: int, keys: Sequence[bytes]) -> list[bytes | None]:
        """The value of each key, in the order asked."""

    def scan(self, table: int, low: bytes, high: bytes, limit: int, reverse: bool) -> list[Item]:
        """The first ``limit`` items of a range, from either end."""

    def keys(self, table: int, low: bytes, high: bytes) -> list[bytes]:
        """All keys of a range, in order."""

    def last_of(self, table: int, ranges: Sequence[tuple[bytes, bytes]]) -> list[Item | None]:
        """The last item of each range."""


class Writer(Reader, Protocol):
    """A view that holds the write lock and sees its own changes."""

    def append(self, records: Sequence[Item]) -> None:
        """Add to the end of ``LOG``."""

    def put(self, table: int, items: Sequence[Item]) -> None:
        """Add or replace; of two items with one key, the later stays."""

    def delete(self, table: int, keys: Sequence[bytes]) -> None:
        """Remove those of the keys that are there."""

    def clear(self, table: int, low: bytes, high: bytes) -> None:
        """Remove a range."""


class Source(Protocol):
    def read(self, work: Callable[[Reader], T]) -> T: ...

    def read_each(self, work: Callable[[Any], T], items: Sequence[Any]) -> list[T]: ...


class _Current:
    """The transaction that a thread is in."""

    __slots__ = ("deferred", "done_first", "failure", "is_joinable", "time", "txn", "writes")

    def __init__(self) -> None:
        self.txn: Any = None
        self.is_joinable = False
        self.done_first: tuple[object, ...] | None = None  # within a read
        self.writes = 0
        self.time: datetime | None = None
        self.deferred: list[Callable[[], object]] = []
        self.failure: BaseException | None = None


class _WriteFirst(BaseException):
    def __init__(self, backend: Backend, name: object, job: Callable[[], object]) -> None:
        self.backend, self.name, self.job = backend, name, job


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.current = _Current()


class Backend(ABC):
    """A subclass supplies transactions; this class lets calls on one thread nest in them."""

    location: str
    """Where the store is, fit to be shown: it holds no password."""
    is_remote = True
    """Whether each request takes a round trip, and a transaction must therefore be short."""
    key: Key | None = None
    """What the store is encrypted with. No copy of it is plain unless that is asked for."""

    def __init__(self) -> None:
        self._thread = _PerThread()

    @property
    def in_transaction(self) -> bool:
        return self._thread.current.txn is not None

    @property
    def may_write(self) -> bool:
        """Whether this thread is in no transaction, or in one that its writes can join."""
        current = self._thread.current
        return current.txn is None or current.is_joinable

    def is_reentered(self) -> bool:
        """Whether this thread is already inside a call, as when it runs a signal handler."""
        return False

    def read(self, work: Callable[[Reader], T], optimistic: bool = False) -> T:
        """Run ``work`` on a view that holds every commit that has returned.

        If it is ``optimistic``, a server may take no snapshot, and run it again should it need one.
        """
        current = self._thread.current
        if current.txn is not None:
            return work(current.txn)
        done: tuple[object, ...] = ()
        while True:
            try:
                current.done_first = done
                return (self._read_optimistically if optimistic else self._read)(self._enter, work)
            except _WriteFirst as first:
                if first.backend is not self:
                    raise
                job, done = first.job, (*done, first.name)
            finally:
                current.done_first = None
            job()

    def write_if_possible(self, name: object, job: Callable[[], object]) -> None:
        """Run a job that stores derived state, which serves speed alone.

        A read transaction cannot write, so it is abandoned for the job and then run again: once for
        each ``name``.
        """
        done = self._thread.current.done_first
        if self.may_write:
            job()
        elif done is not None and name not in done:
            raise _WriteFirst(self, name, job)

    def write(self, work: Callable[[Writer], T], is_derived: bool = False) -> T:
        """Run ``work`` under the write lock, and make all that it did durable, or none.

        Derived state may stay even if the call that stored it fails: see ``atomically``.
        """
        current = self._thread.current
        if current.txn is None:
            return self._write_outermost(work)
        if not current.is_joinable:
            raise reentry_error()
        current.is_joinable = False
        try:
            result = work(current.txn)
            current.writes += not is_derived
            return result
        except (ConflictError, InvalidInputError, ProjectionError):
            raise  # these are found before anything is changed
        except BaseException as error:
            current.failure = error
            raise
        finally:
            current.is_joinable = True

    def read_each(self, work: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """``work`` for each item, on one view. It may only read, and may be run several times."""

        def each(txn: Reader) -> list[T]:
            was_joinable, current.is_joinable = current.is_joinable, False
            try:
                return self._read_each(txn, work, items)
            finally:
                current.is_joinable = was_joinable

        current = self._thread.current
        return self.read(each, optimistic=True)

    def _read_each(self, txn: Reader, work: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """A server sends the requests of all items together."""
        return [work(item) for item in items]

    def write_optimistically(self, work: Callable[[Writer], T]) -> T:
        """As ``write``, for work with no other effects. A server may run it before it locks."""
        return self.write(work)

    def unsure_pieces(self, txn: Reader, keys: list[bytes]) -> list[bytes]:
        """The pieces that are missing. A server may name a few more, if that saves a request."""
        return [key for key, it in zip(keys, txn.get_many(PIECES, keys), strict=True) if it is None]

    def keys_within(
        self, txn: Reader, table: int, ranges: Sequence[tuple[bytes, bytes]]
    ) -> list[bytes]:
        """The keys of many ranges. A server is asked for them together."""
        return [key for low, high in ranges for key in txn.keys(table, low, high)]

    def _write_outermost(self, work: Callable[[Writer], T]) -> T:
        result = self._write(self._enter, work)
        current = self._thread.current
        if current.deferred:
            deferred, current.deferred = current.deferred, []
            for job in dict.fromkeys(deferred):
                job()
        return result

    def atomically(self, work: Callable[[], T]) -> T:
        """Run ``work`` so that this thread's reads and writes share one transaction.

        It may be nested. An inner call that raises after it has written cannot be undone alone, so
        the outer one then fails too, even if the error is caught.
        """
        current = self._thread.current

        def joinable(_: Writer) -> T:
            current.is_joinable = True
            try:
                return work()
            finally:
                current.is_joinable = False

        if current.txn is None:
            return self._write_outermost(joinable)
        if not current.is_joinable:
            raise reentry_error()
        writes_before = current.writes
        try:
            return work()
        except BaseException as error:
            if current.writes != writes_before:
                current.failure = error
            raise

    def commit_time(self, last: datetime) -> datetime:
        """The one time that all events of this thread's transaction get. It tells commits apart.

        While the clock is behind the ``last`` event, each commit is a microsecond later. A clock
        that merely stands still is not overtaken, or a read at its time would miss the commit.
        """
        current = self._thread.current
        if current.time is None:
            now = self.now()
            current.time = now if now >= last else last + timedelta(microseconds=1)
        return max(current.time, last)

    def after_commit(self, job: Callable[[], object]) -> None:
        """Run ``job`` once this thread's transaction has committed; at once if it is in none."""
        if self.in_transaction:
            self._thread.current.deferred.append(job)
        else:
            job()

    def _enter(self, work: Callable[[Any], T], txn: Reader) -> T:
        current = self._thread.current
        try:
            current.txn, current.deferred = txn, []
            result = work(txn)
            if current.failure is not None:
                raise current.failure
            return result
        finally:
            current.txn = current.failure = current.time = None

    @abstractmethod
    def _read(self, enter: Enter[T], work: Callable[[Reader], T]) -> T:
        """Return ``enter(work, txn)`` for a new read transaction."""

    def _read_optimistically(self, enter: Enter[T], work: Callable[[Reader], T]) -> T:
        return self._read(enter, work)

    @abstractmethod
    def _write(self, enter: Enter[T], work: Callable[[Writer], T]) -> T:
        """Return ``enter(work, txn)`` for a new write transaction, once that has committed."""

    @abstractmethod
    def now(self) -> datetime:
        """The time in UTC, by the clock that all users of the store share."""

    @abstractmethod
    def wait(self, after: int, timeout_seconds: float) -> None:
        """Sleep until the log may reach past the offset ``after``. Waking early is allowed."""

    @abstractmethod
    def size_bytes(self) -> int:
        """The space that the store takes."""

    @abstractmethod
    def close(self) -> None:
        """Let go, after the transactions under way have ended."""

    def gauges(self) -> dict[str, int]:
        """Whichever figures of ``Metrics`` this backend can measure, by name."""
        return {}

    def check_integrity(self, *, thorough: bool) -> None:  # noqa: B027
        """Raise ``CorruptionError`` for damage to the storage itself, which no checksum shows.

        Unless it is to be ``thorough``, it may pass over damage that hides no item.
        """

    def reclaim(self) -> None:  # noqa: B027
        """Give back the space of what was deleted, if that has to be asked for."""


@runtime_checkable
class Packing(Protocol):
    """A backend whose compaction packs all that remains anew."""

    def packed_bytes(self, items: Iterable[Item]) -> int:
        """About the space that one table of these items would then take."""


@runtime_checkable
class Replaceable(Protocol):
    """A backend that is compacted by filling a successor. Any other is swept in place."""

    def replace(self, fill: Callable[[Backend], Callable[[], object]]) -> None:
        """Have ``fill`` fill an empty backend, which then takes this one's place atomically.

        What ``fill`` returns is called just before that, while nobody can write.
        """


Enter = Callable[[Callable[[Any], T], Reader], T]
