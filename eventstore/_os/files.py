"""Files that survive a power cut."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable
from typing import TypeVar

from eventstore._os import WINDOWS, native

T = TypeVar("T")
FilePath = str | os.PathLike[str]

_PATIENCE_SECONDS = 5.0


def sync(path: FilePath) -> None:
    """Make a file's content, or a folder's entries, durable. Unlike ``os.fsync``, also on macOS."""
    native.sync(path)


def copy_permissions(old: FilePath, new: FilePath) -> None:
    """Keep owner and mode, so that an administrator's compaction does not lock a service out."""
    native.copy_permissions(old, new)


def patiently(call: Callable[[], T], seconds: float = _PATIENCE_SECONDS) -> T:
    """Repeat a call for as long as another program is in its way.

    On Windows that is anyone who has the file open: a reader, an indexer or a virus scanner.
    """
    ends, pause = time.monotonic() + seconds, 0.001
    while True:
        try:
            return call()
        except OSError as error:
            if not native.is_busy(error) or time.monotonic() > ends:
                raise
        time.sleep(pause := min(2 * pause, 0.05))


def replace_file(
    path: FilePath,
    content: bytes,
    *,
    mode: int = 0o600,
    draft: FilePath | None = None,
    last_check: Callable[[], object] | None = None,
) -> None:
    """Write a file durably, so that a crash leaves the old content or the new, and never a mix.

    A link is followed. A file that is there keeps its permissions, and a new one gets ``mode``.
    The content is first written to ``draft``, by default a file of a random name. ``last_check`` is
    called just before the switch, and can stop it by raising.
    """
    path = os.path.realpath(path)
    folder, name = os.path.split(path)
    draft = draft or os.path.join(folder, f".{name}.{os.urandom(4).hex()}.new")

    def switch() -> None:
        if last_check is not None:
            last_check()
        os.replace(draft, path)

    _remove_if_there(draft)
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            with contextlib.suppress(FileNotFoundError):
                copy_permissions(path, draft)
            file.write(content)
        sync(draft)
        patiently(switch)
    finally:
        _remove_if_there(draft)
    sync(folder)


def _remove_if_there(path: FilePath) -> None:
    if os.path.lexists(path):
        os.unlink(path)


def close_on_exec(path: FilePath) -> None:
    """Keep the programs that we start from inheriting a file that a library has opened."""
    if WINDOWS:
        return  # there they inherit only what is marked for it
    status = os.stat(path)
    with contextlib.suppress(OSError):
        for descriptor in map(int, os.listdir("/dev/fd")):
            with contextlib.suppress(OSError):  # it was closed meanwhile
                if os.path.samestat(os.fstat(descriptor), status):
                    os.set_inheritable(descriptor, False)


def allocate(descriptor: int, size_bytes: int) -> None:
    """Give a sparse file its space, where the platform can."""
    if sys.platform == "linux" and os.fstat(descriptor).st_blocks * 512 < size_bytes:
        os.posix_fallocate(descriptor, 0, size_bytes)
