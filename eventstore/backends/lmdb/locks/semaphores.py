"""LMDB's locks on macOS, where they are semaphores, which a killed holder does not release.

Everyone else would then wait for ever, deaf to Ctrl-C. So whoever lets LMDB take a semaphore first
takes a lock that the kernel does free: the store's write lock for the writers' semaphore, and a
lock on the generation's folder for the readers'. If the semaphore is still taken then, its holder
is dead, and we release it.

A writer that is killed just after its commit has not yet entered that in the lock file. The next
would build on the commit before, and overwrite pages that the newest meta page leads to. So we
enter it, as LMDB does where it learns of a holder's death.
"""

from __future__ import annotations

import ctypes
import mmap
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import TypeVar

from eventstore._diagnostics import diagnose
from eventstore._os.locks import FileLock
from eventstore.backends.lmdb.locks.pinned import PinnedLockFile
from eventstore.backends.lmdb.locks.plain import Opener, Txn

assert sys.platform != "win32"

T = TypeVar("T")

_LAST_COMMIT_WORD = 5
_READERS, _WRITERS = b"/MDBr", b"/MDBw"
_SEM_FAILED = (None, ctypes.c_void_p(-1).value)
_PATIENCE_SECONDS = 1.0  # readers of version 0.1 hold the semaphore without our lock

_libc = ctypes.CDLL(None)
_libc.sem_open.restype = ctypes.c_void_p


class SemaphoreLockFile(PinnedLockFile):
    def __init__(self, folder: str, readers: int) -> None:
        super().__init__(folder, readers)
        self._gate = FileLock(folder)
        self._threads = threading.RLock()
        self._map: mmap.mmap | None = None
        self._last_read: Txn | None = None

    def open(self, opener: Opener) -> None:
        self.as_reader(lambda: self._open_and_pin(opener))
        self._map = mmap.mmap(self._descriptor, 0)

    def reader(self) -> Callable[[], Txn]:
        return self._read

    def as_reader(self, call: Callable[[], T]) -> T:
        def mend_and_call() -> T:
            self._release_if_taken(_READERS, _PATIENCE_SECONDS)
            return call()

        return self._gate.hold(mend_and_call)

    def _read(self) -> Txn:
        """Only a new slot needs the semaphore, and py-lmdb keeps that of a dropped transaction."""
        with self._threads:
            last, self._last_read = self._last_read and weakref.ref(self._last_read), None
            begin = self.environment.begin
            has_slot = last is not None and last() is None
            self._last_read = txn = begin() if has_slot else self.as_reader(begin)
            return txn

    def write(self, work: Callable[[Txn], T]) -> T:
        self._release_if_taken(_WRITERS, 0)
        if self._semaphore_name():  # or else the name was only in a file that came from a Mac
            newest = self.environment.info()["last_txnid"]
            with memoryview(self._map or b"").cast("Q") as words:
                if words[_LAST_COMMIT_WORD] in (0, newest - 1):
                    words[_LAST_COMMIT_WORD] = newest
        return super().write(work)

    def _release_if_taken(self, prefix: bytes, patience_seconds: float) -> None:
        name = self._semaphore_name().replace(_READERS, prefix, 1)
        if not name or (address := _libc.sem_open(name, 0)) in _SEM_FAILED:
            return  # nobody has the store open
        semaphore, ends = ctypes.c_void_p(address), time.monotonic() + patience_seconds
        try:
            while (is_taken := _libc.sem_trywait(semaphore)) and time.monotonic() < ends:
                time.sleep(0.001)
            _libc.sem_post(semaphore)
        finally:
            _libc.sem_close(semaphore)
        if is_taken:
            diagnose("warning", "recovered", what="the lock of a killed process")

    def clear_dead_readers(self) -> int:
        return self.as_reader(super().clear_dead_readers)

    def close(self) -> None:
        """The last to close deletes the semaphores, which must not happen as another opens them."""
        if self._close.alive:
            self._gate.hold(super().close)
        self._gate.close()
        if self._map is not None:
            self._map.close()
