"""Group commit: batches that arrive while one commit is under way share the next.

There is no writer thread. Whoever finds nobody committing commits for all who wait, so a lone
writer pays for no hand-over, and an exiting program has nothing to drain. An asyncio task cannot
lead, as a commit blocks; one helper thread takes part on behalf of all tasks.

The next commit begins only when all of the last one's threads have woken. Those that append again
at once then join it, and its leader does not have to win the GIL back from them at every step.
"""

from __future__ import annotations

import threading
from bisect import bisect_right
from collections.abc import Callable
from copy import copy
from functools import partial
from itertools import accumulate, islice

from eventstore._aio.steps import Pause
from eventstore._aio.workers import TaskWakeup, ThreadWakeup, Wakeup, wake_all
from eventstore._errors import EventStoreError, ProjectionError, reentry_error
from eventstore._log.append import Batch
from eventstore._os.process import after_fork
from eventstore._os.threads import Pool

_MAX_GROUP_BATCHES = 1024
_MAX_GROUP_BYTES = 8 * 1024 * 1024  # or MongoDB would refuse together what it takes one by one
_RECHECK_SECONDS = 1.0  # a wake-up can be lost to a Ctrl-C in the thread that owed it
_LINGER_SECONDS = 0.005

_helpers = Pool("commit", max_threads=64)

Commit = Callable[[list[Batch]], None]


class Committed(Pause):
    """Until a batch holds its outcome."""

    __slots__ = ("_batch", "_commit", "_group")

    def __init__(self, group: GroupCommit, batch: Batch, commit: Commit) -> None:
        self._group = group
        self._batch = batch
        self._commit = commit

    def _block(self) -> None:
        self._group.submit(self._batch, self._commit)

    async def _suspend(self) -> None:
        wakeup = TaskWakeup()
        self._group.submit_for_task(self._batch, self._commit, wakeup)
        await wakeup.sleep()


class GroupCommit:
    def __init__(self) -> None:
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._waiting: dict[Batch, Wakeup] = {}  # in order
        self._waking: set[Batch] = set()
        self._leader: int | None = None
        self._callers: set[int] = set()
        self._has_helper = False
        self._does_lingering_pay = False

    def submit(self, batch: Batch, commit: Commit) -> None:
        """Return once the batch holds its outcome. ``commit`` is used if this thread leads."""
        if (thread := threading.get_ident()) in self._callers:
            raise reentry_error()
        wakeup = ThreadWakeup()
        try:
            self._callers.add(thread)
            with self._lock:
                if self._waiting and next(reversed(self._waiting)).may_linger:
                    self._does_lingering_pay |= not batch.may_linger
                self._waiting[batch] = wakeup
            # A batch that expects company waits a moment for it, for as long as company does come.
            if batch.may_linger and self._does_lingering_pay and not wakeup.nap(_LINGER_SECONDS):
                self._does_lingering_pay = self._leader is not None or batch not in self._waiting
            while group := self._await_turn(batch, wakeup, thread):
                self._lead(group, commit)
        finally:
            if self._leader == thread:  # before any call: see ``_os.locks`` on Ctrl-C
                self._leader = None
            try:
                self._leave(batch)
            finally:
                self._callers.discard(thread)

    def submit_for_task(self, batch: Batch, commit: Commit, wakeup: TaskWakeup) -> None:
        with self._lock:
            if not self._has_helper:
                _helpers.submit(partial(self._help, commit))
                self._has_helper = True
            self._waiting[batch] = wakeup

    def _help(self, commit: Commit) -> None:
        def commit_or_fail(group: list[Batch]) -> None:
            try:
                if real := [batch for batch in group if batch is not place_holder]:
                    commit(real)
            except Exception as error:  # nobody else could be told
                _fail(group, error)
            except BaseException as error:  # from an index's code, and not meant for these tasks
                _fail(group, ProjectionError(f"A commit was ended by {error!r}. Retry."))

        while True:
            with self._lock:
                if not any(isinstance(each, TaskWakeup) for each in self._waiting.values()):
                    self._has_helper = False
                    return
            self.submit(place_holder := Batch([]), commit_or_fail)

    def _await_turn(self, batch: Batch, wakeup: ThreadWakeup, thread: int) -> list[Batch]:
        """The batches to commit, or none once ``batch`` has its outcome."""
        while True:
            with self._lock:
                if batch not in self._waiting:
                    return []
                if self._leader is None and not self._waking:
                    self._leader = thread
                    return _first_that_fit(list(islice(self._waiting, _MAX_GROUP_BATCHES)))
            if not wakeup.nap(_RECHECK_SECONDS):
                self._waking = set()

    def _lead(self, group: list[Batch], commit: Commit) -> None:
        try:
            commit(group)
        except EventStoreError as error:
            _fail(group, error)
        tasks: list[Wakeup] = []
        try:
            with self._lock:
                for batch in group:
                    if isinstance(wakeup := self._waiting.pop(batch, None), ThreadWakeup):
                        self._waking.add(batch)
                        wakeup.wake()
                    elif wakeup is not None:
                        tasks.append(wakeup)
                self._leader = None
        finally:
            if tasks:  # unlike a thread, a task never looks again by itself
                wake_all(tasks)

    def _leave(self, batch: Batch) -> None:
        """If a Ctrl-C ended the leader, the next leader finds out what was committed."""
        with self._lock:
            self._waiting.pop(batch, None)
            self._waking.discard(batch)
            if self._waiting and self._leader is None and not self._waking:
                threads = (it for it in self._waiting.values() if isinstance(it, ThreadWakeup))
                wake_all(islice(threads, 1))


def _first_that_fit(batches: list[Batch]) -> list[Batch]:
    """At least one."""
    if len(batches) == 1:
        return batches
    totals = accumulate(sum(len(draft.new._data) for draft in it.drafts) for it in batches)
    return batches[: max(1, bisect_right([*totals], _MAX_GROUP_BYTES))]


def _fail(group: list[Batch], error: Exception) -> None:
    for batch in group:
        batch.error = copy(error).with_traceback(error.__traceback__)
        batch.error.__cause__ = error.__cause__
