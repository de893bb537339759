"""The backends that this process has open, and what a fork does to them.

All stores on one place share a backend, and so can share a transaction. LMDB demands that too: it
allows a process one environment for a file.

A forked child can neither use an inherited environment or connection nor close it: closing would
free the parent's reader slots or locks. So before a fork every backend is locked and lets go of its
files, and both sides open them again when they next need them.
"""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Hashable
from typing import Any, Generic, Protocol, TypeVar

from eventstore._os.process import around_fork
from eventstore.backends.rwlock import ReadWriteLock, acquire_all


class Forkable(Protocol):
    rwlock: ReadWriteLock

    def close_environment(self) -> None: ...

    def reset_in_child(self) -> bool:
        """Whether the child may go on using it."""


B = TypeVar("B", bound=Forkable)


class OpenBackends(Generic[B]):
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.by_place: weakref.WeakValueDictionary[Hashable, B]
        self.by_place = weakref.WeakValueDictionary()
        self._locked: list[B] = []
        around_fork(self._before_fork, self._unlock, self._reset_in_child)

    def _before_fork(self) -> None:
        while True:  # our own lock comes last: a thread within a transaction may open a store
            with self.lock:
                backends = list(self.by_place.values())
            acquire_all([backend.rwlock for backend in backends])
            self.lock.acquire()
            self._locked = backends
            if set(self.by_place.values()) <= set(backends):
                break
            self._unlock()
        for backend in backends:
            if not backend.rwlock.has_this_thread():
                backend.close_environment()

    def _unlock(self) -> None:
        while self._locked:
            self._locked.pop().rwlock.release_exclusive()
        with contextlib.suppress(RuntimeError):  # Ctrl-C ends ``_before_fork``, but not the fork
            self.lock.release()

    def _reset_in_child(self) -> None:
        self.lock, self._locked = threading.RLock(), []
        for key, backend in list(self.by_place.items()):
            if not backend.reset_in_child():
                del self.by_place[key]


open_backends: OpenBackends[Any] = OpenBackends()
"""One for all kinds of backend: a fork must take all their locks together."""
