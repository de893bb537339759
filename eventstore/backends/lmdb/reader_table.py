"""Looking after ``lock.mdb``, the table of readers that LMDB shares between processes."""

from __future__ import annotations

import os
import weakref

from eventstore._os.files import allocate
from eventstore._os.locks import release_bytes, share_bytes

_HEADER_BYTES, _SLOT_BYTES = 192, 64


class ReaderTable:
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
        allocate(self._descriptor, size)  # left sparse, it would be a SIGBUS on a full disk

    def pin(self) -> None:
        """Call this once LMDB has both of its locks, which is after a first read."""
        share_bytes(self._descriptor, 0, os.getpid())

    def close(self) -> None:
        if self._close.alive:
            release_bytes(self._descriptor)  # a program that is starting shares the descriptor
            self._close()
