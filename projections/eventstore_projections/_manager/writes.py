"""How a ``StateManager`` writes: at once, or with ``async_writes`` through a buffer."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Protocol, TypeVar

from eventstore import ConflictError, EventStoreError, InvalidInputError, NewEvent, ProjectionError
from eventstore.toolkit import Steps, after_fork, at_exit, background_task, steps_of, stepwise
from eventstore_projections._errors import StateError
from eventstore_projections._keys.events import is_live, key_stream, to_delete
from eventstore_projections._keys.keys import Keys, write

T = TypeVar("T")

_REFUSALS = (ConflictError, InvalidInputError, ProjectionError)
_NAMES_SHOWN = 5


class _RefusedError(StateError):
    """Buffered writes were dropped, and somebody must be told."""


def _refused(refusals: list[tuple[NewEvent, EventStoreError]]) -> StateError:
    names = ", ".join(f"{new.stream!r:.100}" for new, _ in refusals[:_NAMES_SHOWN])
    return _RefusedError(
        f"Buffered writes were refused and dropped ({len(refusals)}, to {names}). "
        f"All others are on disk. {refusals[0][1]}"
    )


class Guard(Protocol):
    def prepare(self) -> None:
        """Do whatever takes long, before the write lock is taken."""
        return

    def admit(self, save: NewEvent, unwritten: Mapping[str, NewEvent]) -> None:
        """Raise to refuse. ``unwritten`` holds each stream's last buffered event.

        One thread calls it at a time.
        """


class Writes:
    """Each is on disk when ``add`` returns."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._store = keys.store

    @stepwise
    def add(self, new: NewEvent, guards: Sequence[Guard] = ()) -> Steps[None]:
        def admit_and_write() -> None:
            for guard in guards:
                guard.admit(new, {})
            write(self._store, [new])

        for guard in guards:
            guard.prepare()
        if guards:
            self._store.atomically(admit_and_write)
        else:
            yield from steps_of(self._keys._table.write)([new])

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

    A flush that fails keeps its batch, but a write that is refused is dropped, so that it cannot
    hold up the others. If nobody was there to be told of either, the next call raises. The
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
    def _held(self, reports: bool = True) -> Iterator[None]:
        if self._store.in_transaction and self._transacting != threading.get_ident():
            raise StateError("With async_writes, use state.atomically(), not the store's.")
        with self._lock:
            if reports and (error := self._unreported) is not None:
                self._unreported = None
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
        new = to_delete(self._store, key, namespace)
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
        with self._held(reports=False):
            earlier, self._unreported = self._unreported, None
            try:
                self._flush()  # which speaks for an earlier failure, but not for a refusal
            finally:
                if isinstance(earlier, _RefusedError):
                    raise earlier

    def _flush(self) -> None:
        if not self._events:
            return
        try:
            refusals = self._write_all()
        except EventStoreError as error:
            raise self._failure(error) from error
        self._events, self._last_of_stream = [], {}
        _holding_events.discard(self)
        if refusals:
            raise _refused(refusals) from refusals[0][1]

    def _write_all(self) -> list[tuple[NewEvent, EventStoreError]]:
        """Returns those that can never be written, such as one on which an index fails."""

        def one_by_one() -> list[tuple[NewEvent, EventStoreError]]:
            refusals: list[tuple[NewEvent, EventStoreError]] = []
            for new in self._events:
                try:
                    write(self._store, [new])
                except _REFUSALS as error:
                    refusals.append((new, error))
            return refusals

        with suppress(*_REFUSALS):
            write(self._store, self._events)
            return []
        return self._store.atomically(one_by_one)

    def flush_unattended(self) -> None:
        with self._lock:
            if not isinstance(self._unreported, _RefusedError):
                self._unreported = None
            try:
                self._flush()
            except StateError as error:
                self._unreported = self._unreported or error

    def _failure(self, error: EventStoreError) -> StateError:
        return StateError(
            f"{len(self._events)} buffered writes are not on disk yet; they are kept, and flush() "
            f"tries again. {error}"
        )

    def close(self) -> None:
        try:
            self.flush()
        finally:
            if not self._events:
                self._flushing.stop()
                self._flushing.wait()


_holding_events: set[WriteBuffer] = set()  # strong, so that dropping a manager loses nothing
