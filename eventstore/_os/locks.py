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
import fcntl
import os
import struct
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import TypeVar

from eventstore._errors import reentry_error
from eventstore._os.files import FilePath
from eventstore._os.process import after_fork

T = TypeVar("T")

# Linux has had it since 3.15, but a Python that was built against an old C library lacks the name.
_F_OFD_SETLK = 37


class FileLock:
    """One holder among all threads and processes, by a lock on a file or a folder."""

    def __init__(self, path: FilePath) -> None:
        self._path = path
        self._threads = threading.Lock()
        self._claimants: set[int] = set()
        self._open()
        after_fork(self._forget)

    def _open(self) -> None:
        self._descriptor = os.open(self._path, os.O_RDONLY)
        self._close = weakref.finalize(self, os.close, self._descriptor)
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
                    fcntl.flock(self._descriptor, fcntl.LOCK_EX)
                    return work()
                finally:
                    fcntl.flock(self._descriptor, fcntl.LOCK_UN)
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
    while (descriptor := _lock_if_in_place(path, is_folder)) is None:
        pass  # its last holder has just deleted it
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            _delete(path, is_folder)
        _unlock(descriptor)


def _lock_if_in_place(path: FilePath, is_folder: bool) -> int | None:
    if is_folder:
        with contextlib.suppress(FileExistsError):
            os.mkdir(path, mode=0o700)
    flags = os.O_NOFOLLOW | (os.O_RDONLY if is_folder else os.O_RDWR | os.O_CREAT)
    with contextlib.ExitStack() as unless_locked:
        try:
            descriptor = os.open(path, flags, 0o666)
            unless_locked.callback(_unlock, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                unless_locked.pop_all()
                return descriptor
        except FileNotFoundError:
            os.stat(os.path.dirname(path) or ".")  # with no parent, trying again would never end
    return None


def _unlock(descriptor: int) -> None:
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough: a child may have a copy
    os.close(descriptor)


def _delete(path: FilePath, is_folder: bool) -> None:
    import shutil

    if is_folder:
        shutil.rmtree(path, ignore_errors=True)
    else:
        os.unlink(path)


def share_bytes(descriptor: int, *positions: int) -> None:
    """Take shared locks on single bytes, which last for as long as this very descriptor.

    A process loses ordinary locks when it closes any descriptor of the file.
    """
    for position in positions:
        _set_range_lock(descriptor, fcntl.F_RDLCK, position, 1)


def release_bytes(descriptor: int) -> None:
    _set_range_lock(descriptor, fcntl.F_UNLCK, 0, 0)


def _set_range_lock(descriptor: int, kind: int, start: int, length: int) -> None:
    if sys.platform == "linux":
        request = struct.pack("hhqqi4x", kind, os.SEEK_SET, start, length, 0)
        with contextlib.suppress(OSError):  # not every file system has such locks
            # First weaken the process's ordinary lock, which would block the descriptor's.
            fcntl.fcntl(descriptor, fcntl.F_SETLK, request)
            fcntl.fcntl(descriptor, _F_OFD_SETLK, request)
