"""How a ``StateManager`` writes: at once, or with ``async_writes`` through a buffer."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Protocol, TypeVar

from eventstore import EventStoreError, NewEvent
from eventstore_projections._errors import StateError
from eventstore_projections._keys.events import is_live, key_stream
from eventstore_projections._keys.keys import Keys
from eventstore_projections._keys.table import to_delete, write
from eventstore_projections._kit.timer import Timer

T = TypeVar("T")


class Guard(Protocol):
    def admit(self, save: NewEvent, unwritten: Mapping[str, NewEvent]) -> None:
        """Raise to refuse. ``unwritten`` holds each stream's last buffered event."""


class Writes:
    """Each is on disk when ``add`` returns."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._store = keys.store

    def add(self, new: NewEvent, guards: Sequence[Guard] = ()) -> None:
        def admit_and_write() -> None:
            for guard in guards:
                guard.admit(new, {})
            write(self._store, [new])

        if guards:
            self._store.atomically(admit_and_write)
        else:
            write(self._store, [new])

    def delete(self, key: str, namespace: str) -> None:
        self._keys.delete(key, namespace)

    def atomically(self, work: Callable[[], T]) -> T:
        return self._store.atomically(work)

    def last_unwritten(self, key: str, namespace: str) -> NewEvent | None:
        return None

    def read(self, work: Callable[[Sequence[NewEvent]], T]) -> T:
        """Give ``work`` what is not in the store yet, and keep that so until it returns."""
        return work(())

    def flush(self) -> None:
        pass

    def flush_unattended(self) -> None:
        pass

    def close(self) -> None:
        pass


class WriteBuffer(Writes):
    """The one place where a write returns before it is on disk.

    A failed flush keeps its batch. If nobody was there to be told, the next call raises. The
    buffer's lock is taken before the store's, so within a transaction it must be held already.
    """

    def __init__(self, keys: Keys, batch_size: int, interval_seconds: float) -> None:
        super().__init__(keys)
        self._batch_size = batch_size
        self._interval_seconds = interval_seconds
        self._reset()
        _all.add(self)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._events: list[NewEvent] = []
        self._last_of_stream: dict[str, NewEvent] = {}
        self._unreported: EventStoreError | None = None
        self._timer: Timer | None = None
        self._transacting: int | None = None

    @contextmanager
    def _held(self) -> Iterator[None]:
        if self._store.in_transaction and self._transacting != threading.get_ident():
            raise StateError("With async_writes, use state.atomically(), not the store's.")
        with self._lock:
            error, self._unreported = self._unreported, None
            if error is not None:
                raise error
            yield

    def add(self, new: NewEvent, guards: Sequence[Guard] = ()) -> None:
        with self._held():
            if self._transacting or self._store.closed or self._store.readonly:
                super().add(new, guards)
                return
            for guard in guards:
                guard.admit(new, self._last_of_stream)
            if len(self._events) >= self._batch_size:
                self.flush()  # an earlier one failed; the buffer stays bounded
            new.id = os.urandom(16).hex()  # a flush that failed may have committed all the same
            if self._timer is None:
                self._timer = Timer(self._interval_seconds, self.flush_unattended)
                _flush_at_exit(self)
            self._events.append(new)
            self._last_of_stream[new.stream] = new
            _holding_events.add(self)
            if len(self._events) >= self._batch_size:
                self.flush_unattended()  # this write is accepted, so it must not raise

    def delete(self, key: str, namespace: str) -> None:
        new = to_delete(key, namespace)
        with self._held():
            if (last := self._last_of_stream.get(new.stream)) is None:
                is_there = self._keys.get(key, namespace, data=False) is not None
            else:
                is_there = is_live(last, self._store.now())
            if is_there:
                self.add(new)

    def atomically(self, work: Callable[[], T]) -> T:
        with self._held():
            self.flush()
            outer, self._transacting = self._transacting, threading.get_ident()
            try:
                return super().atomically(work)
            finally:
                self._transacting = outer

    def last_unwritten(self, key: str, namespace: str) -> NewEvent | None:
        with self._held():
            return self._last_of_stream.get(key_stream(key, namespace))

    def read(self, work: Callable[[Sequence[NewEvent]], T]) -> T:
        with self._held():
            return work(self._events)

    def flush(self) -> None:
        self._unreported = None  # this attempt speaks for itself
        with self._held():
            if not self._events:
                return
            try:
                write(self._store, self._events)
            except EventStoreError as error:
                raise self._failure(error) from error
            self._events, self._last_of_stream = [], {}
            _holding_events.discard(self)

    def flush_unattended(self) -> None:
        with self._lock:
            try:
                self.flush()
            except StateError as error:
                self._unreported = error

    def _failure(self, error: EventStoreError) -> StateError:
        return StateError(
            f"{len(self._events)} buffered writes are not on disk yet; they are kept, and flush() "
            f"tries again. {error}"
        )

    def close(self) -> None:
        self.flush()
        if self._timer is not None:
            self._timer.stop()
            self._timer = None


_holding_events: set[WriteBuffer] = set()  # strong, so that dropping a manager loses nothing
_all: weakref.WeakSet[WriteBuffer] = weakref.WeakSet()


def _flush_at_exit(buffer: WriteBuffer) -> None:
    """Registered late, to run before the handlers that remove temporary folders."""
    atexit.unregister(_flush_all)
    atexit.register(_flush_all)
    if workers := sys.modules.get("multiprocessing.util"):  # whose children skip atexit
        workers.Finalize(buffer, _flush_if_there, (weakref.ref(buffer),), exitpriority=100)


def _flush_if_there(reference: weakref.ref[WriteBuffer]) -> None:
    if (buffer := reference()) is not None:
        buffer.flush()


def _flush_all() -> None:
    with ExitStack() as flushes:  # so that one failure does not keep the others from being tried
        for buffer in list(_holding_events):
            flushes.callback(buffer.flush)


def _forget_the_parents_events() -> None:
    _holding_events.clear()
    for buffer in _all:
        buffer._reset()


os.register_at_fork(after_in_child=_forget_the_parents_events)
