"""Taking LMDB's own locks, which ``lock.mdb`` shares between processes.

The file holds a mutex for readers, one for writers, the id of the last commit, and a table in which
each reader has a slot: its pid, and the commit that it reads. A writer reuses no page that the
oldest of those may need. Every call of LMDB's that takes a mutex or a slot goes through a
``LockFile``, so that a subclass can step in where LMDB's own way fails.
"""

from __future__ import annotations

import sys

import lmdb

from eventstore.backends.lmdb.locks.plain import LockFile, Opener

__all__ = ["LockFile", "open_with_locks"]


def open_with_locks(folder: str, readers: int, opener: Opener, *, can_lock: bool) -> LockFile:
    """Open an environment in the way that the platform and the other processes call for."""
    if not can_lock:
        return _opened(LockFile(folder, readers), opener)
    if sys.platform == "win32":
        from eventstore.backends.lmdb.locks.windows import WindowsLockFile

        return _opened(WindowsLockFile(folder, readers), opener)
    else:  # noqa: RET505 (a type checker skips only a branch)
        from eventstore.backends.lmdb.locks.pinned import HasSemaphores, PinnedLockFile

        try:
            return _opened(PinnedLockFile(folder, readers), opener)
        except HasSemaphores:
            from eventstore.backends.lmdb.locks.semaphores import SemaphoreLockFile

            return _opened(SemaphoreLockFile(folder, readers), opener)
        except lmdb.LockError:
            from eventstore.backends.lmdb.locks.guest import GuestLockFile

            return _opened(GuestLockFile(folder, readers), opener)


def _opened(locks: LockFile, opener: Opener) -> LockFile:
    try:
        locks.open(opener)
    except BaseException:
        locks.close()
        raise
    return locks
