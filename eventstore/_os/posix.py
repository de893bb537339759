"""Locks, syncs and processes on Linux, macOS and the BSDs."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import stat
import struct
import sys
from collections.abc import Callable, Iterator
from functools import partial

assert sys.platform != "win32"

FilePath = str | os.PathLike[str]

# Linux has had it since 3.15, but a Python that was built against an old C library lacks the name.
_F_OFD_SETLK = 37
# First weaken the process's ordinary lock, which would block the descriptor's.
_BOTH_WAYS = [fcntl.F_SETLKW, _F_OFD_SETLK]
_RANGE = struct.Struct("hhqqi4x")  # Linux's struct flock
_NOT_OFFERED = (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL)


class SystemLock:
    """A lock on a file or a folder, which the kernel frees when its holder dies."""

    def __init__(self, path: FilePath, flags: int = os.O_RDONLY) -> None:
        self.descriptor = os.open(path, flags, 0o666)
        self.acquire = partial(fcntl.flock, self.descriptor, fcntl.LOCK_EX)
        self.release = partial(fcntl.flock, self.descriptor, fcntl.LOCK_UN)
        self.close = partial(os.close, self.descriptor)


@contextlib.contextmanager
def lock_on_new(path: FilePath, make: Callable[[], object]) -> Iterator[None]:
    """Hold the lock of what ``make`` makes, which its last holder may be deleting just now."""
    while True:
        make()
        try:
            lock = SystemLock(path, os.O_NOFOLLOW | (os.O_RDONLY if _is_dir(path) else os.O_RDWR))
        except FileNotFoundError:
            continue
        try:
            lock.acquire()
            if _is_at(path, lock.descriptor):
                yield
                return
        finally:
            with contextlib.suppress(OSError):
                lock.release()  # closing is not enough: a child may have a copy
            lock.close()


def _is_dir(path: FilePath) -> bool:
    return stat.S_ISDIR(os.lstat(path).st_mode)


def _is_at(path: FilePath, descriptor: int) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False


def share_bytes(descriptor: int, *positions: int) -> None:
    """Take shared locks on single bytes, which last for as long as this very descriptor.

    A process loses ordinary locks when it closes any descriptor of the file.
    """
    for position in positions:
        _set_range_lock(_BOTH_WAYS, descriptor, fcntl.F_RDLCK, position, 1)


def release_bytes(descriptor: int) -> None:
    _set_range_lock(_BOTH_WAYS, descriptor, fcntl.F_UNLCK, 0, 0)


def pin_byte(descriptor: int, position: int) -> None:
    """As ``share_bytes``, but it leaves the process's ordinary locks as they are."""
    _set_range_lock([_F_OFD_SETLK], descriptor, fcntl.F_RDLCK, position, 1)


def unpin_bytes(descriptor: int) -> None:
    _set_range_lock([_F_OFD_SETLK], descriptor, fcntl.F_UNLCK, 0, 0)


def _set_range_lock(ways: list[int], descriptor: int, kind: int, start: int, length: int) -> None:
    if sys.platform == "linux":
        request = _RANGE.pack(kind, os.SEEK_SET, start, length, 0)
        with contextlib.suppress(OSError):  # not every file system has such locks
            for way in ways:
                fcntl.fcntl(descriptor, way, request)


def is_byte_locked(descriptor: int, position: int) -> bool:
    """By another process. For Linux only."""
    request = _RANGE.pack(fcntl.F_WRLCK, os.SEEK_SET, position, 1, 0)
    kind: int = _RANGE.unpack(fcntl.fcntl(descriptor, fcntl.F_GETLK, request))[0]
    return kind != fcntl.F_UNLCK


def flush(descriptor: int) -> None:
    """On macOS ``fsync`` leaves the data in the drive's cache."""
    if sys.platform == "darwin":
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in _NOT_OFFERED:  # a second sync would hide a failure
                raise
    os.fsync(descriptor)


def sync(path: FilePath) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        flush(descriptor)
    finally:
        os.close(descriptor)


def copy_permissions(old: FilePath, new: FilePath) -> None:
    status = os.stat(old)
    for owner in (-1, status.st_uid):
        with contextlib.suppress(PermissionError):
            os.chown(new, owner, status.st_gid)
    with contextlib.suppress(PermissionError):  # some file systems have no modes
        os.chmod(new, stat.S_IMODE(status.st_mode))


def is_busy(error: OSError) -> bool:
    """A folder cannot be deleted if another process makes a file in it meanwhile."""
    return error.errno == errno.ENOTEMPTY


def pid_space() -> str | None:
    """What two processes have in common if a pid means the same to both."""
    name = os.uname().nodename
    if sys.platform != "linux":
        return name
    try:
        with open("/proc/sys/kernel/random/boot_id", encoding="ascii") as file:
            return f"{name} {file.read().strip()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return None


def start_time(pid: int) -> int | None:
    """``ProcessLookupError`` if it has ended, and ``None`` if no more is known than that."""
    with contextlib.suppress(PermissionError):
        os.kill(pid, 0)
    try:
        if pid != os.getpid() and not _is_proc_ours():
            return None
        with open(f"/proc/{'self' if pid == os.getpid() else pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
        state, started = fields[0], int(fields[19])  # fields 3 and 22 of proc_pid_stat(5)
    except (OSError, IndexError):
        return None
    if state in (b"Z", b"X"):
        raise ProcessLookupError
    return started


def _is_proc_ours() -> bool:
    """A sandbox may show its host's ``/proc``, where our pids belong to other processes."""
    with open("/proc/self/status", "rb") as file:
        pids = [line.split()[1:] for line in file if line.startswith(b"NSpid:")]
    return all(len(each) == 1 for each in pids)
