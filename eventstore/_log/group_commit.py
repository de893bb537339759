"""Group commit: batches that arrive while one commit is under way share the next.

There is no writer thread. Whoever finds nobody committing commits for all who wait, so a lone
writer pays for no hand-over, and an exiting program has nothing to drain.

The next commit begins only when all of the last one's callers have woken. Those that append again
at once then join it, and its leader does not have to win the GIL back from them at every step.
"""

from __future__ import annotations

import os
import threading
import weakref
from copy import copy
from itertools import islice

from eventstore._errors import EventStoreError
from eventstore._event import Event
from eventstore._log.append import Batch, commit
from eventstore._log.log import Log
from eventstore.backends import reentry_error

_MAX_GROUP_BATCHES = 1024
_RECHECK_SECONDS = 1.0  # a wake-up can be lost to a Ctrl-C in the thread that owed it


class GroupCommit:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._reset()
        _all.add(self)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._waiting: dict[Batch, threading.Lock] = {}  # in order; a release wakes the caller
        self._waking: set[Batch] = set()
        self._leader: int | None = None
        self._callers: set[int] = set()

    def submit(self, batch: Batch) -> list[Event]:
        """Return the batch's events once they are durable."""
        log, thread = self._log, threading.get_ident()
        log.check_writable()
        if log.backend.in_transaction:
            log.write(lambda txn: commit(log, txn, [batch]))
            return batch.outcome()
        if thread in self._callers or log.backend.is_interrupted():
            raise reentry_error()
        alarm = threading.Lock()
        alarm.acquire()
        try:
            self._callers.add(thread)
            with self._lock:
                self._waiting[batch] = alarm
            while group := self._await_turn(batch, alarm, thread):
                self._lead(group)
        finally:
            if self._leader == thread:  # before any call, where a Ctrl-C could come
                self._leader = None
            try:
                self._leave(batch)
            finally:
                self._callers.discard(thread)
        return batch.outcome()

    def _await_turn(self, batch: Batch, alarm: threading.Lock, thread: int) -> list[Batch]:
        """The batches to commit, or none once ``batch`` is settled."""
        while True:
            with self._lock:
                if batch not in self._waiting:
                    return []
                if self._leader is None and not self._waking:
                    self._leader = thread
                    return list(islice(self._waiting, _MAX_GROUP_BATCHES))
            if not alarm.acquire(timeout=_RECHECK_SECONDS):
                self._waking = set()

    def _lead(self, group: list[Batch]) -> None:
        try:
            self._log.write(lambda txn: commit(self._log, txn, group))
        except EventStoreError as error:
            for batch in group:
                batch.error = copy(error).with_traceback(error.__traceback__)
                batch.error.__cause__ = error.__cause__
        with self._lock:
            for batch in group:
                if alarm := self._waiting.pop(batch, None):
                    self._waking.add(batch)
                    _ring(alarm)
            self._leader = None

    def _leave(self, batch: Batch) -> None:
        """After a leader's Ctrl-C the others stay waiting, and the next finds out their fate."""
        with self._lock:
            self._waiting.pop(batch, None)
            self._waking.discard(batch)
            if self._waiting and self._leader is None and not self._waking:
                _ring(next(iter(self._waiting.values())))


def _ring(alarm: threading.Lock) -> None:
    if alarm.locked():
        alarm.release()


_all: weakref.WeakSet[GroupCommit] = weakref.WeakSet()


def _forget_the_parents_batches() -> None:
    for group_commit in _all:
        group_commit._reset()


os.register_at_fork(after_in_child=_forget_the_parents_batches)
