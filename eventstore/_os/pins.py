"""Shared locks on bytes of files, which last for as long as their own descriptors.

A process loses all its ordinary locks on a file when it closes any descriptor of it, as a copy of
the file does. Windows has no such rule, and only Linux has a remedy that we can test.
"""

from __future__ import annotations

import contextlib
import os
import struct
import sys

_F_OFD_SETLK = 37  # a Python that was built against an old C library lacks the name


class Pins:
    def __init__(self) -> None:
        self._descriptors: list[int] = []

    def __bool__(self) -> bool:
        return bool(self._descriptors)

    def add(self, path: str, position: int) -> None:
        if sys.platform == "linux":
            self._descriptors.append(descriptor := os.open(path, os.O_RDONLY))
            _lock(descriptor, position, is_wanted=True)

    def release(self) -> None:
        """Drop the pins, and leave the process's ordinary locks."""
        for descriptor in self._descriptors:
            _lock(descriptor, 0, is_wanted=False)

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())


def _lock(descriptor: int, position: int, *, is_wanted: bool) -> None:
    if sys.platform == "linux":
        import fcntl

        kind, length = (fcntl.F_RDLCK, 1) if is_wanted else (fcntl.F_UNLCK, 0)
        request = struct.pack("hhqqi4x", kind, os.SEEK_SET, position, length, 0)
        with contextlib.suppress(OSError):  # not every file system has such locks
            fcntl.fcntl(descriptor, _F_OFD_SETLK, request)
