"""Work in the background: checkpoints, flushes, sweeps and the renewal of leases.

One thread keeps the time for the whole process, and hands each task that is due to a pool. So a
slow sweep cannot make a lease run out, and a task that is only waiting holds no thread.
"""

from __future__ import annotations

import math
import threading
import weakref
from bisect import insort
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import Context
from functools import partial
from time import monotonic

from eventstore._diagnostics import diagnose
from eventstore._errors import StoreClosedError
from eventstore._os.process import Hooks, after_fork
from eventstore._os.threads import Pool, start_thread

_MAX_THREADS = 64
_IDLE_SECONDS = 2.0
_RETRY_SECONDS = 0.1
_CLOSE_GRACE_SECONDS = 5.0


class Task:
    """A bound method to call in the background, with at least ``seconds`` between two calls.

    It does not keep the method's object alive, and ends with that object or when its store closes.
    Any other failure is reported to the diagnostics. A forked child must ask for it again.
    """

    def __init__(self, _method: Callable[[], object], seconds: float) -> None:
        self.seconds = seconds
        self._method = weakref.WeakMethod(_method)
        self._repeats = False
        self._due = -math.inf
        self._thread: int | None = None

    def repeat(self) -> None:
        """Call it every ``seconds`` from now on, unless that was asked for already."""
        self._repeats = True
        _scheduler.add(self, monotonic() + self.seconds)

    def run_if_due(self, if_also: Callable[[], object] = lambda: True) -> None:
        """Call it at once, unless the last turn was less than ``seconds`` ago.

        If the quick test ``if_also`` finds nothing to do, the turn passes and no thread is started.
        """
        if (now := monotonic()) >= self._due and self not in _scheduler.known:
            self._due = now + self.seconds
            if if_also():
                _scheduler.add(self, now)

    def run_now(self) -> None:
        """Call it at once, unless a call is under way."""
        _scheduler.hurry(self)

    def stop(self) -> None:
        """Call it no more. A call that is due or under way goes on: ``wait`` for that."""
        self._repeats = False
        _scheduler.remove(self)

    def wait(self, timeout_seconds: float | None = None) -> None:
        """Sleep until a call that is due or under way has ended."""
        if self._thread != threading.get_ident():
            _scheduler.wait(self, timeout_seconds)

    def _call(self, method: Callable[[], object] | None) -> None:
        if method is None:
            self._repeats = False
            return
        try:
            self._thread = threading.get_ident()
            Context().run(method)
        except StoreClosedError:
            self._repeats = False
        except Exception as error:
            diagnose("error", "timer_failed", task=method.__name__, cause=type(error).__name__)
        finally:
            self._thread = None


class TaskGroup:
    """The tasks of one store."""

    def __init__(self) -> None:
        self._tasks: weakref.WeakKeyDictionary[Task, None] = weakref.WeakKeyDictionary()
        self.at_close = Hooks()

    def add(self, method: Callable[[], object], seconds: float) -> Task:
        task = Task(method, seconds)
        self._tasks[task] = None
        return task

    def __iter__(self) -> Iterator[Task]:
        return filter(None, [reference() for reference in self._tasks.keyrefs()])

    def close(self, *, may_wait: bool) -> None:
        """Let a sweep that has begun end, or a short-lived program would never finish one."""
        if may_wait:
            self._wait()
            self.at_close.run()
            self._wait()
        for task in self:
            task.stop()

    def _wait(self) -> None:
        for task in self:
            task.stop()
            task.wait(_CLOSE_GRACE_SECONDS)


class _Scheduler:
    def __init__(self) -> None:
        self._pool = Pool("task", _MAX_THREADS)
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        lock = threading.RLock()
        self._added, self._ended = threading.Condition(lock), threading.Condition(lock)
        self._waiting: list[Task] = []  # in the order in which they are due
        self._running: set[Task] = set()
        self.known: set[Task] = set()  # waiting or running
        self._has_thread = False

    def add(self, task: Task, due: float) -> None:
        if task in self.known:
            return
        with self._added:
            if task in self.known:
                return
            self.known.add(task)
            if due <= monotonic():
                self._start(task)
            else:
                self._enqueue(task, due)

    def _enqueue(self, task: Task, due: float) -> None:
        task._due = due
        insort(self._waiting, task, key=lambda each: each._due)
        if not self._has_thread:
            with suppress(RuntimeError):  # the process is exiting, or the next task will try again
                start_thread("scheduler", self._keep_time)
                self._has_thread = True
        elif self._waiting[0] is task:
            self._added.notify()

    def hurry(self, task: Task) -> None:
        with self._added:
            self.remove(task)
            self.add(task, monotonic())

    def remove(self, task: Task) -> None:
        with self._added:
            if task in self.known and task not in self._running:
                self.known.remove(task)
                self._waiting.remove(task)
                if not self._waiting:
                    self._added.notify()  # so that the thread can end

    def wait(self, task: Task, timeout_seconds: float | None) -> None:
        with self._ended:
            self._ended.wait_for(lambda: task not in self._running, timeout_seconds)

    def _keep_time(self) -> None:
        with self._added:
            while self._added.wait_for(lambda: self._waiting, _IDLE_SECONDS):
                if (left := self._waiting[0]._due - monotonic()) > 0:
                    self._added.wait(min(left, threading.TIMEOUT_MAX))
                else:
                    self._start(self._waiting.pop(0))
            self._has_thread = False

    def _start(self, task: Task) -> None:
        try:
            self._pool.submit(partial(self._run, task, task._method()))
            self._running.add(task)
        except RuntimeError:  # no thread can be started just now
            self._enqueue(task, monotonic() + _RETRY_SECONDS)

    def _run(self, task: Task, method: Callable[[], object] | None) -> None:
        task._call(method)
        with self._ended:
            self._running.discard(task)
            self.known.discard(task)
            task._due = monotonic() + task.seconds
            if task._repeats:
                self.add(task, task._due)
            self._ended.notify_all()


_scheduler = _Scheduler()
