"""Group commit: batches that arrive while one commit is under way share the next.

There is no writer thread. Whoever finds nobody committing commits for all who wait, so a lone
writer pays for no hand-over, and an exiting program has nothing to drain.

The next commit begins only when all of the last one's callers have woken. Those that append again
at once then join it, and its leader does not have to win the GIL back from them at every step.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from copy import copy
from itertools import islice

from eventstore._errors import EventStoreError, reentry_error
from eventstore._log.append import Batch
from eventstore._os.process import after_fork

_MAX_GROUP_BATCHES = 1024
_RECHECK_SECONDS = 1.0  # a wake-up can be lost to a Ctrl-C in the thread that owed it

Commit = Callable[[list[Batch]], None]


class GroupCommit:
    def __init__(self) -> None:
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._waiting: dict[Batch, threading.Lock] = {}  # in order; a release wakes the caller
        self._waking: set[Batch] = set()
        self._leader: int | None = None
        self._callers: set[int] = set()

    def submit(self, batch: Batch, commit: Commit) -> None:
        """Return once the batch holds its outcome. ``commit`` is used if this thread leads."""
        if (thread := threading.get_ident()) in self._callers:
            raise reentry_error()
        wakeup = threading.Lock()
        wakeup.acquire()
        try:
            self._callers.add(thread)
            with self._lock:
                self._waiting[batch] = wakeup
            while group := self._await_turn(batch, wakeup, thread):
                self._lead(group, commit)
        finally:
            if self._leader == thread:  # before any call: see ``_os.locks`` on Ctrl-C
                self._leader = None
            try:
                self._leave(batch)
            finally:
                self._callers.discard(thread)

    def _await_turn(self, batch: Batch, wakeup: threading.Lock, thread: int) -> list[Batch]:
        """The batches to commit, or none once ``batch`` has its outcome."""
        while True:
            with self._lock:
                if batch not in self._waiting:
                    return []
                if self._leader is None and not self._waking:
                    self._leader = thread
                    return list(islice(self._waiting, _MAX_GROUP_BATCHES))
            if not wakeup.acquire(timeout=_RECHECK_SECONDS):
                self._waking = set()

    def _lead(self, group: list[Batch], commit: Commit) -> None:
        try:
            commit(group)
        except EventStoreError as error:
            for batch in group:
                batch.error = copy(error).with_traceback(error.__traceback__)
                batch.error.__cause__ = error.__cause__
        with self._lock:
            for batch in group:
                if wakeup := self._waiting.pop(batch, None):
                    self._waking.add(batch)
                    _wake(wakeup)
            self._leader = None

    def _leave(self, batch: Batch) -> None:
        """If a Ctrl-C ended the leader, the next leader finds out what was committed."""
        with self._lock:
            self._waiting.pop(batch, None)
            self._waking.discard(batch)
            if self._waiting and self._leader is None and not self._waking:
                _wake(next(iter(self._waiting.values())))


def _wake(wakeup: threading.Lock) -> None:
    if wakeup.locked():
        wakeup.release()
