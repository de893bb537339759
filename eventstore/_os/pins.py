"""Shared locks on bytes of files, which last for as long as their own descriptors.

A process loses all its ordinary locks on a file when it closes any descriptor of it, as a copy of
the file does. Windows has no such rule, and only Linux has a remedy that we can test.
"""

from __future__ import annotations

import os
import sys

from eventstore._os import native


class Pins:
    def __init__(self) -> None:
        self._descriptors: list[int] = []

    def __bool__(self) -> bool:
        return bool(self._descriptors)

    def add(self, path: str, position: int) -> None:
        if sys.platform == "linux":
            self._descriptors.append(descriptor := os.open(path, os.O_RDONLY))
            native.pin_byte(descriptor, position)

    def release(self) -> None:
        """Drop the pins, and leave the process's ordinary locks."""
        if sys.platform == "linux":
            for descriptor in self._descriptors:
                native.unpin_bytes(descriptor)

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())
