"""A reader-writer lock, which keeps a backend's files from being closed under a transaction.

LMDB silently drops a write whose environment is closed or resized by another thread. So every
transaction holds this lock *shared*, and closing holds it *exclusively*.

The usual design, a counter behind a mutex, fails here in two ways. It would cost each read two
locks; and a signal handler that reads the store would deadlock if it came while its own thread held
the mutex. So a shared holder takes no mutex. It first adds itself to ``holders`` and then looks at
the exclusive flag, while an exclusive holder first sets the flag and then looks at ``holders``.
Whichever order they run in, at least one sees the other: the shared holder then backs off, or the
exclusive one waits. ``_os.locks`` explains the shape that makes this safe under Ctrl-C.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from itertools import takewhile
from threading import get_ident
from typing import TypeVar

T = TypeVar("T")

_PATIENCE_SECONDS = 0.1


class ReadWriteLock:
    def __init__(self) -> None:
        self.holders: dict[object, int] = {}
        """The thread of each shared hold, by token. To release, pop it in a ``finally``."""
        self._claims: dict[object, int] = {}  # the same for exclusive holds, and waits for one
        self._mutex = threading.RLock()
        self._exclusive_depth = 0

    def acquire_shared(self, token: object) -> None:
        self.holders[token] = thread = get_ident()
        # A signal handler's hold is its thread's second. It must not back off: the exclusive holder
        # is waiting for the first, which cannot end until the handler has.
        if self._exclusive_depth and self._threads().count(thread) == 1:
            del self.holders[token]
            with self._mutex:
                self.holders[token] = thread

    def _threads(self) -> list[int]:
        return list(self.holders.copy().values())  # a copy is atomic

    def has_this_thread(self) -> bool:
        if not self.holders and not self._claims:
            return False
        return get_ident() in self._threads() + list(self._claims.copy().values())

    def exclusively(self, work: Callable[[], T]) -> T:
        """Run ``work`` once the other threads have let go, and keep them out meanwhile."""
        claim = object()
        try:
            self._claims[claim] = get_ident()
            with self._mutex:
                try:
                    self._exclusive_depth += 1
                    self._wait_for_others(math.inf)
                    return work()
                finally:
                    self._exclusive_depth -= 1
        finally:
            self._claims.pop(claim, None)

    def _wait_for_others(self, deadline: float) -> bool:
        while set(self._threads()) - {get_ident()}:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.0005)
        return True

    def acquire_exclusive(self, *, wait: bool) -> bool:
        """Unless told to ``wait``, it soon gives up and returns false."""
        if not self._mutex.acquire(timeout=-1 if wait else _PATIENCE_SECONDS):
            return False
        is_held = False
        try:
            self._exclusive_depth += 1
            deadline = math.inf if wait else time.monotonic() + _PATIENCE_SECONDS
            is_held = self._wait_for_others(deadline)
        finally:
            if not is_held:
                self.release_exclusive()
        return is_held

    def release_exclusive(self) -> None:
        self._exclusive_depth -= 1
        self._mutex.release()


def acquire_all(locks: list[ReadWriteLock]) -> None:
    """Take several locks exclusively.

    A thread that shares one may need another before it can let go. So this waits for only one,
    tries the others briefly, and after a failure releases all and waits for the one that failed.
    """
    locks = list(locks)
    while True:
        held = list(takewhile(lambda lock: lock.acquire_exclusive(wait=lock is locks[0]), locks))
        if len(held) == len(locks):
            return
        for lock in held:
            lock.release_exclusive()
        locks.insert(0, locks.pop(len(held)))
