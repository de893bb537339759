"""``async_writes``: the one place where a write returns before it is on disk."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import weakref
from contextlib import ExitStack

from eventstore import EventStoreError, NewEvent
from eventstore_projections._errors import StateError
from eventstore_projections._keys import Keys
from eventstore_projections._timer import Timer


class WriteBuffer:
    """Events that wait in memory. Hold ``lock`` to read them together with the store.

    A failed flush keeps its batch. If nobody was there to be told, the next call raises.
    """

    def __init__(self, keys: Keys, batch_size: int, interval_seconds: float) -> None:
        self._keys = keys
        self._batch_size = batch_size
        self._interval_seconds = interval_seconds
        self._reset()
        _all.add(self)

    def _reset(self) -> None:
        self.lock = threading.RLock()
        self.events: list[NewEvent] = []
        self.last_of_stream: dict[str, NewEvent] = {}
        self._unreported: EventStoreError | None = None
        self._timer: Timer | None = None

    def add(self, new: NewEvent) -> None:
        with self.lock:
            self.raise_unreported()
            if len(self.events) >= self._batch_size:
                self.flush()  # an earlier one failed; the buffer stays bounded
            new.id = os.urandom(16).hex()  # a flush that failed may have committed all the same
            if self._timer is None:
                self._timer = Timer(self._interval_seconds, self.flush_unattended)
                _flush_at_exit(self)
            self.events.append(new)
            self.last_of_stream[new.stream] = new
            _holding_events.add(self)
            if len(self.events) >= self._batch_size:
                self.flush_unattended()  # this write is accepted, so it must not raise

    def flush(self) -> None:
        with self.lock:
            self._unreported = None
            if not self.events:
                return
            try:
                self._keys.write(self.events)
            except EventStoreError as error:
                raise self._failure(error) from error
            self.events, self.last_of_stream = [], {}
            _holding_events.discard(self)

    def flush_unattended(self) -> None:
        with self.lock:
            try:
                self.flush()
            except StateError as error:
                self._unreported = error

    def raise_unreported(self) -> None:
        error, self._unreported = self._unreported, None
        if error is not None:
            raise error

    def _failure(self, error: EventStoreError) -> StateError:
        return StateError(
            f"{len(self.events)} buffered writes are not on disk yet; they are kept, and flush() "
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
