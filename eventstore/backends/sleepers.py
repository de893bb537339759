"""Waiting for a commit, where the storage has no signal for one."""

from __future__ import annotations

import contextlib
import threading
import time

from eventstore.backends.interface import LOG, Source

_POLL_SECONDS = 0.025


class Sleepers:
    """A commit in this process wakes them at once. They poll for those of others."""

    def __init__(self) -> None:
        self._wakeups: set[threading.Lock] = set()  # a release wakes one

    def wait(self, source: Source, after: int, timeout_seconds: float) -> None:
        low = (after + 1).to_bytes(8)
        until = time.monotonic() + timeout_seconds
        while not source.read(lambda txn: txn.scan(LOG, low, b"\xff", 1, False)):
            if (left := until - time.monotonic()) <= 0:
                return
            wakeup = threading.Lock()
            wakeup.acquire()
            try:
                self._wakeups.add(wakeup)
                wakeup.acquire(timeout=min(left, _POLL_SECONDS))
            finally:
                self._wakeups.discard(wakeup)

    def wake(self) -> None:
        while self._wakeups:
            with contextlib.suppress(KeyError):  # another thread took the last
                self._wakeups.pop().release()
