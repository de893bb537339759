"""LMDB's locks on Windows, where they are mutexes that the kernel frees. Two gaps remain.

The mutexes go with their last user, who may leave just as we look for them. And LMDB counts a dead
reader as alive for as long as anyone has a handle on its process, as its parent does.
"""

from __future__ import annotations

import mmap
import os
import sys
import time
from contextlib import closing, suppress

import lmdb

from eventstore._os import native
from eventstore.backends.lmdb.locks.plain import LockFile, Opener

assert sys.platform == "win32"

_RETRIES = range(4)
_READERS_MUTEX_NAME = slice(8, 40)
_SLOTS_START, _SLOT_BYTES = 128, 64


class WindowsLockFile(LockFile):
    def open(self, opener: Opener) -> None:
        for _ in _RETRIES:
            with suppress(lmdb.Error):
                return super().open(opener)
            time.sleep(os.urandom(1)[0] / 25_000)  # not in step with another who tries
        return super().open(opener)

    def clear_dead_readers(self) -> int:
        cleared = super().clear_dead_readers()
        if not any(map(_is_dead, {pid for pid, _ in self._slots()})):
            return cleared
        with (
            open(os.path.join(self._folder, "lock.mdb"), "r+b") as file,
            mmap.mmap(file.fileno(), 0) as table,
            closing(native.Mutex(table[_READERS_MUTEX_NAME].partition(b"\0")[0].decode())) as mutex,
        ):
            try:
                mutex.acquire()
                return cleared + _clear_dead_slots(table)
            finally:
                mutex.release()


def _clear_dead_slots(table: mmap.mmap) -> int:
    first = (_SLOTS_START + (8 if sys.maxsize >> 32 else 4)) // 4  # the pid follows a commit's id
    with memoryview(table).cast("I") as words:
        pids = range(first, len(words), _SLOT_BYTES // 4)
        dead = [place for place in pids if words[place] and _is_dead(words[place])]
        for place in dead:
            words[place] = 0
    return len(dead)


def _is_dead(pid: int) -> bool:
    try:
        native.start_time(pid)
    except ProcessLookupError:
        return True
    return False
