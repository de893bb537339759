"""A backend made of a ``Storage``: all that its author should not have to think about.

Each transaction borrows a connection, and holds the reader-writer lock shared, so that closing and
forking wait for it. A connection that has failed is not lent again.

A database may roll a transaction back when one statement fails, and would then commit each later
statement by itself. So once a request of a write has failed, all its later ones fail too, even if
the caller has caught the error.
"""

from __future__ import annotations

import contextlib
import threading
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from datetime import datetime
from typing import Any, Self, TypeVar

from eventstore._errors import (
    CorruptionError,
    StorageError,
    closed_error,
    reentry_error,
)
from eventstore._format.rows import PAST_ALL_KEYS
from eventstore._os.process import at_exit
from eventstore.backends.interface import LOG, Backend, Enter, Item, Reader, Writer
from eventstore.backends.rwlock import ReadWriteLock
from eventstore.backends.sharing import open_backends
from eventstore.backends.sleepers import Sleepers
from eventstore.backends.storage import Storage

T = TypeVar("T")

_inherited: list[PooledBackend] = []  # never closed: their connections are the parent's


class _Transaction(Writer):
    def __init__(self, backend: PooledBackend, storage: Storage, write: bool) -> None:
        self._backend = backend
        self._write = write
        self.storage = storage
        self.failure: Exception | None = None
        self.unanswered = 0  # requests that failed, or that Ctrl-C cut short

    def ask(self, request: Callable[..., T], *arguments: object) -> T:
        if self.failure is not None and self._write:
            raise self.failure
        try:
            self.unanswered += 1
            answer = request(*arguments)
            self.unanswered -= 1
            return answer
        except Exception as error:
            self.failure = self._backend.explain(error)
        raise self.failure

    def get_many(self, table: int, keys: Sequence[bytes]) -> list[bytes | None]:
        return self.ask(self.storage.get_many, table, keys)

    def scan(self, table: int, low: bytes, high: bytes, limit: int, reverse: bool) -> list[Item]:
        return self.ask(self.storage.scan, table, low, high, limit, reverse)

    def keys(self, table: int, low: bytes, high: bytes) -> list[bytes]:
        return self.ask(self.storage.keys, table, low, high)

    def last_of(self, table: int, ranges: Sequence[tuple[bytes, bytes]]) -> list[Item | None]:
        return self.ask(self.storage.last_of, table, ranges)

    def append(self, records: Sequence[Item]) -> None:
        if records and self.scan(LOG, records[0][0], PAST_ALL_KEYS, 1, False):
            raise CorruptionError("the log holds a record past its head")
        self.put(LOG, records)

    def put(self, table: int, items: Sequence[Item]) -> None:
        if items:
            self.ask(self.storage.put, table, items)

    def delete(self, table: int, keys: Sequence[bytes]) -> None:
        if keys:
            self.ask(self.storage.delete, table, keys)

    def clear(self, table: int, low: bytes, high: bytes) -> None:
        self.delete(table, self.keys(table, low, high))


class PooledBackend(Backend):
    def __init__(self, place: Hashable, location: str) -> None:
        """``place`` is what this is listed under in ``open_backends``."""
        self.location = location
        self._place = place
        self._users = 0
        self._is_shutting = False
        self._connections: set[Storage] = set()
        self._idle: list[Storage] = []
        self._reset()

    def _reset(self) -> None:
        Backend.__init__(self)
        self.rwlock = ReadWriteLock()
        self._turn = threading.Lock()  # writers queue here, not each with a connection
        self._sleepers = Sleepers()

    @abstractmethod
    def _connect(self) -> Storage: ...

    @abstractmethod
    def explain(self, error: Exception) -> Exception:
        """The error that a user gets for one that the storage raised."""

    def share(self) -> Self:
        """Count one more user, who will ``close``. The caller holds ``open_backends.lock``."""
        if self in _inherited:
            raise StorageError(
                f"This process was forked inside a transaction on {self.location}, and cannot use "
                "that store. Fork outside of atomically()."
            )
        open_backends.by_place[self._place] = self
        self._users += 1
        return self

    def checked(self) -> Self:
        """Connect at once, so that it is opening that fails."""
        try:
            self.read(lambda _: None)
        except BaseException:
            self.close()
            raise
        return self

    def is_reentered(self) -> bool:
        return self.rwlock.has_this_thread()

    def _read(self, enter: Enter[T], work: Callable[[Reader], T]) -> T:
        rwlock, token = self.rwlock, object()
        try:
            rwlock.acquire_shared(token)
            return self._transact(enter, work, False)
        finally:
            rwlock.holders.pop(token, None)

    def _write(self, enter: Enter[T], work: Callable[[Writer], T]) -> T:
        result = self._in_turn(lambda: self._transact(enter, work, True))
        self._sleepers.wake()
        return result

    def _in_turn(self, work: Callable[[], T]) -> T:
        rwlock, token = self.rwlock, object()
        if rwlock.has_this_thread():
            raise reentry_error()
        try:
            rwlock.acquire_shared(token)
            with self._turn:
                return work()
        finally:
            rwlock.holders.pop(token, None)

    def _transact(self, enter: Enter[T], work: Callable[[Any], T], write: bool) -> T:
        storage, is_sound = self._borrow(), False
        raised: list[BaseException] = []  # by the work, and so not ours to explain

        def run() -> T:
            nonlocal is_sound
            txn = _Transaction(self, storage, write)
            try:
                result = enter(work, txn)
                if write and txn.failure is not None:
                    raise txn.failure
                return result
            except BaseException as error:
                raised.append(error)
                raise
            finally:
                is_sound = not txn.unanswered

        try:
            return storage.transact(run, write=write)
        except BaseException as error:
            if any(error is it for it in raised):
                raise
            is_sound = False
            if not isinstance(error, Exception):
                raise
            failure = self.explain(error)
        finally:
            raised.clear()
            self._idle.append(storage) if is_sound else self._give_up(storage)
        raise failure

    def _give_up(self, failed: Storage) -> None:
        """What broke one connection has most likely broken the idle ones too."""
        self._discard(failed)
        with contextlib.suppress(IndexError):
            while True:
                self._discard(self._idle.pop())

    def _borrow(self) -> Storage:
        if not self._users:
            raise closed_error()
        if self._is_shutting:  # only a signal handler on the thread that does it gets here
            raise reentry_error()
        try:
            return self._idle.pop()
        except IndexError:
            at_exit(self._close_if_idle)
        self._connections.add(storage := self._explaining(self._connect))
        return storage

    def _explaining(self, work: Callable[[], T]) -> T:
        try:
            return work()
        except Exception as error:
            failure = self.explain(error)
        raise failure

    def _discard(self, storage: Storage) -> None:
        with contextlib.suppress(Exception):
            storage.close()
        self._connections.discard(storage)

    def _ask(self, request: Callable[[Storage], T]) -> T:
        def ask(txn: Any) -> T:
            answer: T = txn.ask(request, txn.storage)
            return answer

        return self.read(ask)

    def now(self) -> datetime:
        return self._ask(lambda storage: storage.now())

    def size_bytes(self) -> int:
        return self._ask(lambda storage: storage.size_bytes())

    def check_integrity(self, *, thorough: bool) -> None:
        self._ask(lambda storage: storage.check())

    def wait(self, after: int, timeout_seconds: float) -> None:
        self._sleepers.wait(self, after, timeout_seconds)

    def reclaim(self) -> None:
        def reclaim() -> None:
            storage = self._borrow()
            try:
                self._explaining(storage.reclaim)
            finally:
                self._discard(storage)

        self._in_turn(reclaim)

    def _disconnect(self) -> None:
        self._idle.clear()
        for storage in list(self._connections):
            self._discard(storage)

    def close_environment(self) -> None:
        self.rwlock.exclusively(self._shut)

    def _shut(self) -> None:
        try:
            self._is_shutting = True
            self._disconnect()
        finally:
            self._is_shutting = False

    def _close_if_idle(self) -> None:
        """A program need not close its store. A thread that is left running is not waited for."""
        if self in _inherited or self.is_reentered():
            return
        if self.rwlock.acquire_exclusive(wait=False):
            try:
                self._shut()
            finally:
                self.rwlock.release_exclusive()

    def __del__(self) -> None:
        if self._connections:
            self._close_if_idle()

    def reset_in_child(self) -> bool:
        self._reset()
        if self._connections:  # the fork came from within a transaction of the parent's
            _inherited.append(self)
            self._users = 0
        return True

    def close(self) -> None:
        with open_backends.lock:
            if not self._users:
                return
            self._users -= 1
        # From within a call, as from a signal handler, the files stay open until this is dropped.
        if not self._users and not self.is_reentered():
            self.close_environment()
            with open_backends.lock:
                if not self._users and open_backends.by_place.get(self._place) is self:
                    del open_backends.by_place[self._place]
