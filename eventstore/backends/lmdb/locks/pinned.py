"""LMDB's locks, kept from being dropped by accident.

LMDB marks the lock file as in use by a lock on its first byte, and a process as alive by one on the
byte of its pid. A ``copytree`` drops both. The next process to open the store would then reset the
table, or free this one's snapshots for reuse. So we add locks of a kind that stays.
"""

from __future__ import annotations

import os
import sys
import weakref

from eventstore._os import native
from eventstore._os.files import allocate
from eventstore.backends.lmdb.locks.plain import LockFile, Opener

assert sys.platform != "win32"

SLOT_BYTES = 64
_HEADER_BYTES = 192


class HasSemaphores(Exception):
    """This build of LMDB needs ``SemaphoreLockFile``."""


class PinnedLockFile(LockFile):
    def __init__(self, folder: str, readers: int) -> None:
        super().__init__(folder, readers)
        self._descriptor = os.open(os.path.join(folder, "lock.mdb"), os.O_RDWR | os.O_CREAT, 0o600)
        self._close = weakref.finalize(self, os.close, self._descriptor)
        self._close.atexit = False

    def open(self, opener: Opener) -> None:
        """The lock file tells if LMDB uses semaphores; a new one only once it has been opened."""
        if not self._semaphore_name():
            self._open_and_pin(opener)
        if self._semaphore_name():
            raise HasSemaphores

    def _open_and_pin(self, opener: Opener) -> None:
        size = _HEADER_BYTES + SLOT_BYTES * (self._readers - 1)
        allocate(self._descriptor, size)  # left sparse, it would be a SIGBUS on a full disk
        self.environment = opener(self._folder)
        if any(pid == os.getpid() for pid, _ in self._slots()):
            # They are those of a killed process that had our pid, as in a restarted container.
            # LMDB would count them as alive for as long as we are, but frees them as we close.
            self.environment.close()
            self.environment = opener(self._folder)
        native.share_bytes(self._descriptor, 0, os.getpid())

    def _semaphore_name(self) -> bytes:
        name = os.pread(self._descriptor, 32, 8).partition(b"\0")[0]
        return name if name.startswith(b"/MDBr") else b""

    def close(self) -> None:
        super().close()
        if self._close.alive:
            native.release_bytes(self._descriptor)  # a program that is starting shares it
            self._close()
