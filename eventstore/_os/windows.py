"""Locks, syncs and processes on Windows.

A folder cannot be locked there, and a file that is open can be neither renamed nor deleted. So a
lock is a mutex of the kernel's, named after the file. The kernel hands it on when its holder dies.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import socket
import sys
import zlib
from collections.abc import Callable, Iterator
from ctypes import byref
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPVOID
from functools import partial
from typing import Any

assert sys.platform == "win32"

FilePath = str | os.PathLike[str]

_GENERIC_WRITE, _SYNCHRONIZE, _MUTEX_MODIFY_STATE = 0x40000000, 0x100000, 1
_TO_LOCK = _SYNCHRONIZE | _MUTEX_MODIFY_STATE
_QUERY_LIMITED_INFORMATION = 0x1000
_SHARE_ALL, _OPEN_EXISTING, _BACKUP_SEMANTICS = 7, 3, 0x02000000
_OWNER, _DACL = 1, 4
_WAIT_TIMEOUT, _WAIT_FAILED = 0x102, 0xFFFFFFFF
_INVALID_FUNCTION, _INVALID_PARAMETER = 1, 87
_WAIT_MS = 50  # between two looks for Ctrl-C
_MAX_SECURITY_BYTES = 1 << 17

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_advapi32 = ctypes.WinDLL("advapi32", use_last_error=True)


def _declare(function: Any, result: type, *arguments: type, failure: object = ...) -> Any:
    """If it returns ``failure``, it raises."""

    def check(returned: object, *_: object) -> object:
        if returned == failure:
            raise ctypes.WinError(ctypes.get_last_error())
        return returned

    function.restype, function.argtypes = result, arguments
    if failure is not ...:
        function.errcheck = check
    return function


_close = _declare(_kernel32.CloseHandle, BOOL, HANDLE)
_wait = _declare(_kernel32.WaitForSingleObject, DWORD, HANDLE, DWORD, failure=_WAIT_FAILED)
_release_mutex = _declare(_kernel32.ReleaseMutex, BOOL, HANDLE)
_create_mutex = _declare(
    _kernel32.CreateMutexExW, HANDLE, LPVOID, LPCWSTR, DWORD, DWORD, failure=None
)
_create_file = _declare(
    _kernel32.CreateFileW,
    *(HANDLE, LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE),
    failure=HANDLE(-1).value,
)
_flush_file = _declare(_kernel32.FlushFileBuffers, BOOL, HANDLE, failure=0)
_open_process = _declare(_kernel32.OpenProcess, HANDLE, DWORD, BOOL, DWORD, failure=None)
_process_times = _declare(_kernel32.GetProcessTimes, BOOL, HANDLE, *[LPVOID] * 4, failure=0)
_get_security = _declare(_advapi32.GetFileSecurityW, BOOL, LPCWSTR, DWORD, LPVOID, DWORD, LPVOID)
_set_security = _declare(_advapi32.SetFileSecurityW, BOOL, LPCWSTR, DWORD, LPVOID)
_parse_security = _declare(
    _advapi32.ConvertStringSecurityDescriptorToSecurityDescriptorW,
    *(BOOL, LPCWSTR, DWORD, LPVOID, LPVOID),
    failure=0,
)


class _SecurityAttributes(ctypes.Structure):
    _fields_ = (("size", DWORD), ("descriptor", LPVOID), ("is_inherited", BOOL))


def _open_to_all() -> _SecurityAttributes:
    """As LMDB's own mutexes are: a service and its administrator must take turns too."""
    descriptor = LPVOID()
    _parse_security(f"D:(A;;{_TO_LOCK:#x};;;WD)", 1, byref(descriptor), None)
    return _SecurityAttributes(ctypes.sizeof(_SecurityAttributes), descriptor, False)


_FOR_ALL = _open_to_all()


class Mutex:
    """It belongs to the thread that took it."""

    def __init__(self, name: str) -> None:
        self._handle = _create_mutex(byref(_FOR_ALL), name, 0, _TO_LOCK)
        self.release = partial(_release_mutex, self._handle)
        self.close = partial(_close, self._handle)

    def acquire(self) -> None:
        while _wait(self._handle, _WAIT_MS) == _WAIT_TIMEOUT:
            pass


class SystemLock(Mutex):
    """A lock for a file or a folder, or for a name in a folder."""

    def __init__(self, path: FilePath, name: str = "") -> None:
        status = os.stat(path)
        volume = status.st_dev & 0xFFFFFFFF  # Python 3.11 knows no more of it
        key = f"{volume:x}-{status.st_ino:x}-{zlib.crc32(os.fsencode(os.path.normcase(name))):x}"
        super().__init__(f"Global\\eventstore-{key}")


@contextlib.contextmanager
def lock_on_new(path: FilePath, make: Callable[[], object]) -> Iterator[None]:
    with contextlib.closing(SystemLock(*os.path.split(os.path.abspath(path)))) as lock:
        try:
            lock.acquire()
            make()
            yield
        finally:
            lock.release()


def flush(descriptor: int) -> None:
    os.fsync(descriptor)


def sync(path: FilePath) -> None:
    """``os.open`` opens no folder, and a flush needs the right to write."""
    handle = _create_file(
        os.fspath(path), _GENERIC_WRITE, _SHARE_ALL, None, _OPEN_EXISTING, _BACKUP_SEMANTICS, None
    )
    try:
        _flush_file(handle)
    except OSError as error:
        if error.winerror != _INVALID_FUNCTION or not os.path.isdir(path):
            raise  # only some file systems flush a folder
    finally:
        _close(handle)


def copy_permissions(old: FilePath, new: FilePath) -> None:
    os.stat(old)
    security = ctypes.create_string_buffer(_MAX_SECURITY_BYTES)
    if _get_security(os.fspath(old), _OWNER | _DACL, security, len(security), byref(DWORD())):
        for part in (_DACL, _OWNER):  # few may give a file away
            _set_security(os.fspath(new), part, security)


def is_busy(error: OSError) -> bool:
    """Another program has the file open. Windows often words that as a lack of permission."""
    return isinstance(error, PermissionError) or error.winerror == 145  # ERROR_DIR_NOT_EMPTY


def pid_space() -> str | None:
    return f"{socket.gethostname()} Windows"  # WSL has the same name, and pids of its own


def start_time(pid: int) -> int | None:
    """``ProcessLookupError`` if it has ended, and ``None`` if no more is known than that."""
    try:
        process = _open_process(_QUERY_LIMITED_INFORMATION | _SYNCHRONIZE, False, pid)
    except OSError as error:
        if error.winerror == _INVALID_PARAMETER:
            raise ProcessLookupError from None
        return None
    try:
        if _wait(process, 0) != _WAIT_TIMEOUT:
            raise ProcessLookupError
        times = [ctypes.c_uint64() for _ in range(4)]
        _process_times(process, *map(byref, times))
        return times[0].value
    finally:
        _close(process)
