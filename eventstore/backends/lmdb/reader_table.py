"""Looking after ``lock.mdb``, the table of readers that LMDB shares between processes."""

from __future__ import annotations

import contextlib
import fcntl
import os
import struct
import sys
import weakref

_HEADER_BYTES, _SLOT_BYTES = 192, 64


class LockFile:
    """Open it before the environment, and close it after.

    LMDB marks the table as in use by a lock on its first byte, and a process as alive by one on the
    byte of its id. A ``copytree`` drops both. The next process to open the store would then reset
    the table, or free this one's snapshots for reuse. So we add locks of a kind that stays.
    """

    def __init__(self, path: str, readers: int) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self._close = weakref.finalize(self, os.close, self._descriptor)
        self._close.atexit = False
        size = _HEADER_BYTES + _SLOT_BYTES * (readers - 1)
        if sys.platform == "linux" and os.fstat(self._descriptor).st_blocks * 512 < size:
            # LMDB would leave it sparse, and to touch it on a full disk is then a SIGBUS.
            os.posix_fallocate(self._descriptor, 0, size)

    def pin(self) -> None:
        """Call this once LMDB has both of its locks, which is after a first read."""
        for byte in (0, os.getpid()):
            self._lock(fcntl.F_RDLCK, byte, 1)

    def _lock(self, kind: int, start: int, length: int) -> None:
        if sys.platform == "linux":
            request = struct.pack("hhqqi4x", kind, os.SEEK_SET, start, length, 0)
            with contextlib.suppress(OSError):  # not every file system has such locks
                fcntl.fcntl(self._descriptor, fcntl.F_SETLK, request)  # LMDB's must admit ours
                fcntl.fcntl(self._descriptor, fcntl.F_OFD_SETLK, request)

    def close(self) -> None:
        if self._close.alive:
            self._lock(fcntl.F_UNLCK, 0, 0)  # a program that is starting shares the descriptor
            self._close()
