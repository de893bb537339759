"""Group commit: batches that arrive while one commit is under way share the next.

There is no writer thread. Whoever finds nobody committing commits for all who wait, so a lone
writer pays for no hand-over, and an exiting program has nothing to drain.
"""

from __future__ import annotations

import os
import threading
import weakref
from copy import copy

from eventstore._append import Batch, commit
from eventstore._errors import EventStoreError
from eventstore._event import Event
from eventstore._log import Log
from eventstore.backends import reentry_error

_MAX_GROUP_BATCHES = 1024


class GroupCommit:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._reset()
        _all.add(self)

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._waiting: dict[Batch, None] = {}  # in order of arrival, until each is settled
        self._leader: int | None = None

    def submit(self, batch: Batch) -> list[Event]:
        """Return the batch's events once they are durable."""
        log, thread = self._log, threading.get_ident()
        log.check_writable()
        if log.backend.in_transaction:
            log.write(lambda txn: commit(log, txn, [batch]))
            return batch.outcome()
        if self._leader == thread:
            raise reentry_error()
        try:
            self._waiting[batch] = None
            while group := self._await_turn(batch, thread):
                self._lead(group)
        finally:
            # After a Ctrl-C the others stay waiting, and the next leader finds out their fate.
            self._waiting.pop(batch, None)
            if self._leader == thread:
                self._step_down([])
        return batch.outcome()

    def _await_turn(self, batch: Batch, thread: int) -> list[Batch]:
        """The batches to commit, or none once ``batch`` is settled."""
        with self._changed:
            while self._leader is not None and batch in self._waiting:
                self._changed.wait()
            if batch not in self._waiting:
                return []
            self._leader = thread
            return list(self._waiting)[:_MAX_GROUP_BATCHES]

    def _lead(self, group: list[Batch]) -> None:
        try:
            self._log.write(lambda txn: commit(self._log, txn, group))
        except EventStoreError as error:
            for batch in group:
                batch.error = copy(error).with_traceback(error.__traceback__)
                batch.error.__cause__ = error.__cause__
        self._step_down(group)

    def _step_down(self, settled: list[Batch]) -> None:
        with self._changed:
            for batch in settled:
                self._waiting.pop(batch, None)
            self._changed.notify_all()
            self._leader = None


_all: weakref.WeakSet[GroupCommit] = weakref.WeakSet()


def _forget_the_parents_batches() -> None:
    for group_commit in _all:
        group_commit._reset()


os.register_at_fork(after_in_child=_forget_the_parents_batches)
