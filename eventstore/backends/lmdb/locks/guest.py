"""Using a store that another process with our pid has open, as happens between two sandboxes.

LMDB knows a reader by its pid, and refuses the second process that has it. That one becomes a
guest. It opens the same data file with a private lock file, and keeps that in step with the shared
one, in which it goes by a random number that no pid can have. To all others, a guest is one more
ordinary process.

- To read, it enters the last commit in a slot of the shared table, so that writers spare its
  pages, and has LMDB read that very commit.
- To write, it takes the shared mutex, tells LMDB the last commit and the oldest one that anybody
  reads, and afterwards enters its own commit.

Only Linux has pid namespaces, so the mutexes are robust ones of POSIX threads. ``_os.locks``
explains the shape that makes them safe under Ctrl-C.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import itertools
import mmap
import os
import struct
import sys
from collections.abc import Callable, Iterator
from typing import TypeVar

import lmdb

from eventstore._os import native
from eventstore._os.files import allocate
from eventstore._os.locks import FileLock
from eventstore.backends.lmdb.locks.pinned import SLOT_BYTES, PinnedLockFile
from eventstore.backends.lmdb.locks.plain import Opener, Txn

assert sys.platform != "win32"

T = TypeVar("T")

_PAST_ALL_PIDS = 1 << 30
_IDLE = ctypes.c_size_t(-1).value
_READERS_MUTEX = 8
_ATTEMPTS = range(100)

_libc = ctypes.CDLL(None)


class _Head(ctypes.Structure):
    _fields_ = (("commit", ctypes.c_size_t), ("slots_used", ctypes.c_uint))


class _Slot(ctypes.Structure):
    _fields_ = (("commit", ctypes.c_size_t), ("pid", ctypes.c_int))


class _Table:
    """A lock file in memory. Where its head is depends on the size of the platform's mutex."""

    def __init__(self, descriptor: int, head_start: int, slots_start: int) -> None:
        self._map = mmap.mmap(descriptor, 0)
        self._slots_start = slots_start
        self.capacity = (len(self._map) - slots_start) // SLOT_BYTES
        self.head = _Head.from_buffer(self._map, head_start)
        start = ctypes.addressof(self.head) - head_start
        self.readers_mutex = ctypes.c_void_p(start + _READERS_MUTEX)
        self.writers_mutex = ctypes.c_void_p(start + slots_start - SLOT_BYTES)

    def slot(self, number: int) -> _Slot:
        return _Slot.from_buffer(self._map, self._slots_start + number * SLOT_BYTES)

    def used_slots(self) -> Iterator[_Slot]:
        return map(self.slot, range(self.head.slots_used))


def _holding(mutex: ctypes.c_void_p, work: Callable[[], T]) -> T:
    """``work`` must cope with whatever a killed holder left."""
    try:
        if (status := _libc.pthread_mutex_lock(mutex)) not in (0, errno.EOWNERDEAD):
            raise lmdb.Error(os.strerror(status))
        return work()
    finally:
        try:
            _libc.pthread_mutex_consistent(mutex)
        finally:
            _libc.pthread_mutex_unlock(mutex)


class GuestLockFile(PinnedLockFile):
    def __init__(self, folder: str, readers: int) -> None:
        super().__init__(folder, readers)
        self._alias = _PAST_ALL_PIDS + int.from_bytes(os.urandom(4)) % _PAST_ALL_PIDS
        self._own_slots: list[_Slot] = []
        self._slot_users: dict[int, object] = {}
        self._claiming = FileLock(folder)  # a signal handler must not wait for its thread's mutex

    def open(self, opener: Opener) -> None:
        native.share_bytes(self._descriptor, 0, self._alias)
        link = os.path.join(self._folder, f"guest-{self._alias:x}")
        with contextlib.ExitStack() as names:  # the files live on while they are open
            os.symlink("data.mdb", link)
            names.callback(os.unlink, link)
            private = names.enter_context(open(f"{link}-lock", "x+b", buffering=0))
            names.callback(os.unlink, private.name)
            allocate(private.fileno(), SLOT_BYTES * (self._readers - 1))
            self.environment = opener(link, subdir=False)
            with self.environment.begin() as txn:
                head = struct.pack("NI", txn.id(), 1)
            content = private.read()
            layout = content.index(head, _READERS_MUTEX), len(content) - SLOT_BYTES * self._readers
            self._private = _Table(private.fileno(), *layout)
        self._shared = _Table(self._descriptor, *layout)
        self._others = self._private.slot(1)  # stands for the readers of the shared table
        self._others.commit, self._others.pid, self._private.head.slots_used = _IDLE, os.getpid(), 2

    def reader(self) -> Callable[[], contextlib.AbstractContextManager[Txn]]:
        return self._read

    @contextlib.contextmanager
    def _read(self) -> Iterator[Txn]:
        users, token = self._slot_users, object()
        for number in itertools.count():
            while number >= len(self._own_slots):
                self._claiming.hold(lambda: _holding(self._shared.readers_mutex, self._claim))
            try:
                if users.setdefault(number, token) is token:
                    yield from self._read_last_commit(self._own_slots[number])
                    return
            finally:
                if number in users and users[number] is token:  # no call, in which Ctrl-C can come
                    self._own_slots[number].commit = _IDLE
                    del users[number]

    def _read_last_commit(self, slot: _Slot) -> Iterator[Txn]:
        """If it is still the last afterwards, no writer has missed the slot or reused the page."""
        for _ in _ATTEMPTS:
            slot.commit = self._private.head.commit = last = self._shared.head.commit
            with self.environment.begin() as txn:
                if txn.id() == last == self._shared.head.commit:
                    yield txn
                    return
        raise lmdb.BadRslotError("the last commit keeps changing")

    def _claim(self) -> None:
        table = self._shared
        for number in range(min(table.head.slots_used + 1, table.capacity)):
            slot = table.slot(number)
            if number == table.head.slots_used or not self._is_alive(slot.pid):
                slot.commit, slot.pid = _IDLE, self._alias
                table.head.slots_used += number == table.head.slots_used
                self._own_slots.append(slot)
                return
        raise lmdb.ReadersFullError("every slot is taken")

    def _is_alive(self, pid: int) -> bool:
        return pid == self._alias or (pid != 0 and native.is_byte_locked(self._descriptor, pid))

    def write(self, work: Callable[[Txn], T]) -> T:
        def write() -> T:
            self._enter_last_commit()
            self._others.commit = min(self.commits_being_read(), default=_IDLE)
            try:
                return self._write_next_commit(work)
            finally:
                try:
                    self._enter_last_commit()
                finally:
                    self._enter_last_commit()  # in case Ctrl-C came in the first

        return _holding(self._shared.writers_mutex, write)

    def _write_next_commit(self, work: Callable[[Txn], T]) -> T:
        while True:  # a reading thread that is late may put an older one in the private table
            self._private.head.commit = last = self._shared.head.commit
            txn = self.environment.begin(write=True)
            try:
                if txn.id() == last + 1:
                    return work(txn)
            finally:
                txn.abort()

    def _enter_last_commit(self) -> None:
        self._shared.head.commit = self.environment.info()["last_txnid"]

    def as_reader(self, call: Callable[[], T]) -> T:
        with self._read():
            return call()

    def clear_dead_readers(self) -> int:
        return 0  # a guest passes over their slots, and takes them when it needs one

    def commits_being_read(self) -> list[int]:
        slots = [(slot.commit, slot.pid) for slot in self._shared.used_slots()]
        return [commit for commit, pid in slots if commit != _IDLE and self._is_alive(pid)]

    def close(self) -> None:
        self._slot_users.clear()  # a read that Ctrl-C cut short may end only when it is dropped
        while self._own_slots:
            self._own_slots.pop().pid = 0
        self._claiming.close()
        super().close()
