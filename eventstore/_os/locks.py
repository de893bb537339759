"""Locks on files, which the kernel frees when their holder dies.

**Surviving Ctrl-C.** Python runs a signal handler, and so raises ``KeyboardInterrupt``, at two
kinds of point: when a Python function begins, and when a call has just returned. A lock taken just
before a ``try`` can therefore be left held, and so can one whose release is wrapped in a Python
function. So ``FileLock.hold`` takes its lock inside the ``try``, and the first thing that its
``finally`` does is to call a built-in function that releases it, and is harmless if the lock was
never taken. The reader-writer lock and group commit follow the same rule.
"""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import TypeVar

from eventstore._errors import reentry_error
from eventstore._os import native
from eventstore._os.files import FilePath
from eventstore._os.process import after_fork

T = TypeVar("T")


class FileLock:
    """One holder among all threads and processes, by a lock on a file or a folder."""

    def __init__(self, path: FilePath) -> None:
        self._path = path
        self._threads = threading.Lock()
        self._claimants: set[int] = set()
        self._open()
        after_fork(self._forget)

    def _open(self) -> None:
        self._processes = native.SystemLock(self._path)
        self._close = weakref.finalize(self, self._processes.close)
        self._close.atexit = False  # exit handlers may still write

    def has_this_thread(self) -> bool:
        """Whether it holds the lock, or is waiting for it."""
        return threading.get_ident() in self._claimants

    def hold(self, work: Callable[[], T]) -> T:
        if (thread := threading.get_ident()) in self._claimants:
            raise reentry_error()
        try:
            self._claimants.add(thread)
            with self._threads:
                if not self._close.alive:
                    self._open()
                try:
                    self._processes.acquire()
                    return work()
                finally:
                    self._processes.release()
        finally:
            self._claimants.discard(thread)

    def close(self) -> None:
        with self._threads:
            self._close()

    def _forget(self) -> None:
        """An inherited descriptor would share the parent's lock."""
        self._threads, self._claimants = threading.Lock(), set()
        self._close()


@contextlib.contextmanager
def temporary_lock(path: FilePath, *, is_folder: bool = False) -> Iterator[None]:
    """Make a file or a folder, hold its lock for a ``with`` block, and delete it afterwards."""

    def make() -> None:
        with contextlib.suppress(FileExistsError):
            if is_folder:
                os.mkdir(path, mode=0o700)
            else:
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666))

    with native.lock_on_new(path, make):
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                _delete(path, is_folder)


def _delete(path: FilePath, is_folder: bool) -> None:
    import shutil

    if is_folder:
        shutil.rmtree(path, ignore_errors=True)
    else:
        os.unlink(path)
