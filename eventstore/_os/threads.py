"""Every thread that we start. All are daemons, so none keeps a program from exiting."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import Empty, SimpleQueue

from eventstore._os.process import after_fork, at_exit

_IDLE_SECONDS = 2.0
_EXIT_GRACE_SECONDS = 2.0

Job = Callable[[], object]


def start_thread(name: str, target: Job) -> threading.Thread:
    (thread := threading.Thread(target=target, name=f"eventstore-{name}", daemon=True)).start()
    return thread


class Pool:
    """Threads that start on demand, and end when they have been idle for a while.

    ``ThreadPoolExecutor`` will not do. It refuses work once the main thread has ended, though other
    threads may still hold leases, and at exit it waits without limit for a job that never ends.
    """

    def __init__(self, name: str, max_threads: int) -> None:
        self._name = name
        self._max_threads = max_threads
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._queue: SimpleQueue[Job] = SimpleQueue()
        self._threads = self._unfinished = self._sleeping = 0
        self._is_waited_for = False

    def submit(self, job: Job) -> None:
        """Run ``job``, which must not raise. ``RuntimeError`` if no thread can be had for it."""
        with self._lock:
            if not self._is_waited_for:
                self._is_waited_for = True
                at_exit(self._finish)
            self._grow(self._unfinished + 1)
            self._unfinished += 1
            self._queue.put(job)

    def _grow(self, jobs: int) -> None:
        if self._threads < min(jobs, self._max_threads + self._sleeping):
            try:
                start_thread(self._name, self._work)
                self._threads += 1
            except RuntimeError:
                if not self._threads:
                    raise

    @contextmanager
    def sleeping(self) -> Iterator[None]:
        """Around a job's long wait, during which its thread does not count against the limit."""
        try:
            with self._lock:
                self._sleeping += 1
                self._grow(self._unfinished)
            yield
        finally:
            with self._lock:
                self._sleeping -= 1

    def _work(self) -> None:
        while job := self._next_job():
            try:
                job()
            finally:
                del job  # an idle thread must not keep a store alive
                with self._lock:
                    self._unfinished -= 1

    def _next_job(self) -> Job | None:
        while True:
            try:
                return self._queue.get(timeout=_IDLE_SECONDS)
            except Empty:
                with self._lock:
                    if self._threads > self._unfinished:
                        self._threads -= 1
                        return None

    def _finish(self) -> None:
        """Give a write that has begun the time to end."""
        deadline = time.monotonic() + _EXIT_GRACE_SECONDS
        while self._unfinished > self._sleeping and time.monotonic() < deadline:
            time.sleep(0.001)
