"""How a ``StateManager`` writes: at once, or with ``async_writes`` through a buffer."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Protocol, TypeVar

from eventstore import EventStoreError, NewEvent
from eventstore.toolkit import after_fork, at_exit, background_task
from eventstore_projections._errors import StateError
from eventstore_projections._keys.events import is_live, key_stream, to_delete
from eventstore_projections._keys.keys import Keys, write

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
        self._flushing = background_task(self._store, self.flush_unattended, interval_seconds)
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        """In a forked child, the buffered events are the parent's to write."""
        _holding_events.discard(self)
        self._lock = threading.RLock()
        self._events: list[NewEvent] = []
        self._last_of_stream: dict[str, NewEvent] = {}
        self._unreported: EventStoreError | None = None
        self._flushes_at_exit = False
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
            self._flushing.repeat()
            if not self._flushes_at_exit:
                self._flushes_at_exit = True
                at_exit(self.flush)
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
        self._flushing.stop()
        self._flushing.wait()


_holding_events: set[WriteBuffer] = set()  # strong, so that dropping a manager loses nothing
