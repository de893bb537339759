"""A log on a database server: all that PostgreSQL and MongoDB have in common.

A writer locks the log's head first, so commits become visible in the order of their offsets. A
transaction that is interrupted runs again, for a bounded time.

A failover can take the log back to an earlier commit. So nothing that a writer remembers is trusted
for its offset: the receipt and the token in the head are random, and go with the commit they name.
"""

from __future__ import annotations

import random
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import Any, TypeVar, cast

from eventstore._cache import Cache, CacheSection
from eventstore._errors import (
    EventStoreError,
    FormatError,
    StorageError,
    StoreNotFoundError,
    closed_error,
    reentry_error,
)
from eventstore._os.process import around_fork
from eventstore.backends.interface import (
    FORMAT_VERSION,
    Backend,
    Enter,
    Reader,
    Writer,
)
from eventstore.backends.server.address import Address
from eventstore.backends.server.advice import explain
from eventstore.backends.server.commit import Commit, Receipts
from eventstore.backends.server.database import Database
from eventstore.backends.server.driver import (
    Busy,
    Driver,
    Head,
    Interrupted,
    Outdated,
    Range,
    Unreachable,
    lock_timed_out,
)
from eventstore.backends.server.range_cache import Bucket
from eventstore.backends.server.transaction import Carried, Transaction
from eventstore.backends.server.view import View
from eventstore.backends.site import Site

T = TypeVar("T")
V = TypeVar("V", bound=View)

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.01, 0.5
_CACHE_BYTES = 1024 * 1024  # for a copy's destination, which no store has open

# Stores on one log share a backend, as on one folder, and so can share a transaction.
_backends: weakref.WeakValueDictionary[Address, ServerBackend] = weakref.WeakValueDictionary()
_backends_lock = threading.RLock()


class ServerSite(Site):
    def __init__(self, driver_type: type[Driver], address: Address) -> None:
        self._driver_type = driver_type
        self._address = address

    def open(self, *, readonly: bool, cache: Cache | None = None) -> ServerBackend:
        return ServerBackend.open(self._driver_type, self._address, readonly, cache)


class ServerBackend(Backend):
    @classmethod
    def open(
        cls, driver_type: type[Driver], address: Address, readonly: bool, cache: Cache | None
    ) -> ServerBackend:
        """Where several stores share a backend, it uses the cache of the first."""
        with _backends_lock:
            if (backend := _backends.get(address)) is None:
                database = _shared_database(address) or Database(driver_type, address.endpoint)
                backend = _backends[address] = cls(address, database, cache or Cache(_CACHE_BYTES))
            backend._users += 1
        try:
            backend._retrying(lambda: backend._prepare(readonly))
        except BaseException:
            backend.close()
            raise
        return backend

    def __init__(self, address: Address, database: Database, cache: Cache) -> None:
        self.location = address.shown
        self._address = address
        self._log_id = address.log_id
        self._database = database
        self._buckets = CacheSection[Bucket](cache)
        self._users = 0
        self._reset()

    def _reset(self) -> None:
        Backend.__init__(self)
        self._commit_signal = self._database.signal_of(self._log_id)
        self._turn = threading.RLock()  # threads queue here, not each with a connection
        self._is_writing = False
        self._receipts = Receipts()
        self._carried: Carried | None = None
        self._gave_up_at, self._gave_up_for = 0.0, ""

    def _prepare(self, readonly: bool) -> None:
        name = self._address.log
        try:
            driver = self._database.driver
            if (head := driver.find(self._log_id)) is None and not readonly:
                driver.create(self._log_id, Head(name, FORMAT_VERSION))
                head = driver.find(self._log_id)
        except Unreachable as error:  # most likely a mistake in the URL, which waiting won't cure
            raise StorageError(f"Cannot connect to {self.location}: {explain(error)}") from None
        if head is None:
            raise StoreNotFoundError(f"There is no store at {self.location}. Check the URL's log=.")
        if head.format != FORMAT_VERSION:
            raise FormatError(
                f"The store at {self.location} has format {head.format}, and this release reads "
                f"format {FORMAT_VERSION}. Upgrade agent-eventstore."
            )
        if head.name != name:
            raise FormatError(f"Another log has the id of {self.location}. Choose another name.")

    def _retrying(self, attempt: Callable[[], T]) -> T:
        """Repeat an attempt while it is interrupted, until ``retry_timeout`` after the first.

        A busy lock is no fault of the server's, and is waited for longer.
        """
        endpoint, pause = self._address.endpoint, _FIRST_PAUSE_SECONDS
        deadline = lock_deadline = None
        while self._users:
            started = time.monotonic()
            try:
                return attempt()
            except Interrupted as error:
                if error.is_unwinding or isinstance(error, Outdated):
                    raise
                now = time.monotonic()
                if isinstance(error, Busy):
                    lock_deadline = lock_deadline or started + endpoint.lock_wait_seconds
                    if now >= lock_deadline:
                        raise lock_timed_out(endpoint) from None
                    continue
                deadline = deadline or now + endpoint.retry_seconds
                if now >= deadline:
                    self._gave_up_at, self._gave_up_for = now, explain(error)
                    raise self._lost() from None
            time.sleep(random.uniform(pause / 2, pause))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        raise closed_error()

    def _lost(self) -> StorageError:
        return StorageError(
            f"Gave up on {self.location} after {self._address.endpoint.retry_seconds:g} seconds: "
            f"{self._gave_up_for}"
        )

    def read(self, work: Callable[[Reader], T], optimistic: bool = False) -> T:
        if (view := self._thread.current.txn) is not None:
            view.is_shared = True
        return super().read(work, optimistic)

    def _read(self, enter: Enter[T], work: Callable[[Reader], T], in_snapshot: bool = True) -> T:
        def attempt() -> T:
            session = self._database.driver.session(self._log_id, write=False)
            if in_snapshot:
                session.hold()
            with _ending(View(session, self._log_id)) as view:
                return enter(work, view)

        return self._retrying(attempt)

    def _read_optimistically(self, enter: Enter[T], work: Callable[[Reader], T]) -> T:
        try:
            return self._read(enter, work, in_snapshot=False)
        except Outdated as error:
            if error.is_unwinding:
                raise
        return self._read(enter, work)

    def _read_each(self, txn: Reader, work: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        cast(View, txn).is_shared = True
        return cast(View, txn).each(work, items)

    def unsure_pieces(self, txn: Reader, keys: list[bytes]) -> list[bytes]:
        return cast(Transaction, txn).unsure_pieces(keys)

    def keys_within(self, txn: Reader, table: int, ranges: Sequence[Range]) -> list[bytes]:
        return cast(View, txn).keys_within(table, ranges)

    def write_optimistically(self, work: Callable[[Writer], T]) -> T:
        if self.in_transaction:
            return self.write(work)
        return self._write(self._enter, work, is_optimistic=True)

    def _write(
        self, enter: Enter[T], work: Callable[[Writer], T], is_optimistic: bool = False
    ) -> T:
        asked_at = time.monotonic()
        with self._turn:
            if self._is_writing:
                raise reentry_error()
            if self._gave_up_at > asked_at:  # or each thread in the queue would wait in turn
                raise self._lost()
            try:
                self._is_writing = True
                result = self._write_once(
                    Commit(partial(enter, work), self._receipts, is_optimistic)
                )
            finally:
                self._is_writing = False
        self._commit_signal.send()
        return result

    def _write_once(self, commit: Commit[T]) -> T:
        def attempt() -> T:
            session = self._database.driver.session(self._log_id, write=True)
            carried, self._carried = self._carried, None
            with _ending(Transaction(session, self._log_id, carried, self._buckets)) as txn:
                result = commit.attempt(txn)
                self._carried = txn.to_carry()
                return result

        try:
            return self._retrying(attempt)
        except EventStoreError as error:
            if not commit.is_in_doubt:
                raise
            raise StorageError(
                f"{error} It is unknown whether the write was committed: look before you repeat "
                "it, or give events ids, which make that safe."
            ) from error

    def now(self) -> datetime:
        return self.read(lambda txn: cast(View, txn).now(), optimistic=True)

    def wait(self, after: int, timeout_seconds: float) -> None:
        if self._users:
            self._database.keep_listening()
            self._commit_signal.wait(timeout_seconds)

    def size_bytes(self) -> int:
        """This log's keys and values. The server's own overhead is shared with the other logs."""
        return self.read(lambda txn: cast(View, txn).size_bytes())

    def reclaim(self) -> None:
        self._retrying(self._database.driver.reclaim)

    def close(self) -> None:
        with _backends_lock:
            self._users -= 1
            if self._users:
                return
            del _backends[self._address]
            is_last = _shared_database(self._address) is None
        self._commit_signal.send()
        with self._turn:
            if is_last:
                self._database.close()


@contextmanager
def _ending(view: V) -> Iterator[V]:
    try:
        yield view
    finally:
        view.end()


def _shared_database(address: Address) -> Database | None:
    alike = (b for other, b in _backends.items() if other.endpoint == address.endpoint)
    return next((backend._database for backend in alike), None)


def _reset_in_child() -> None:
    backends = list(_backends.values())
    for database in {backend._database for backend in backends}:
        database.reset_in_child()
    for backend in backends:
        backend._reset()
    _backends_lock.release()


around_fork(_backends_lock.acquire, _backends_lock.release, _reset_in_child)
