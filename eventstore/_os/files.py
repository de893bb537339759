"""Files that survive a power cut."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Callable

FilePath = str | os.PathLike[str]


def sync(path: FilePath) -> None:
    """Make a file's content, or a folder's entries, durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def copy_permissions(old: FilePath, new: FilePath) -> None:
    """Keep owner and mode, so that an administrator's compaction does not lock a service out."""
    status = os.stat(old)
    for owner in (-1, status.st_uid):
        with contextlib.suppress(PermissionError):
            os.chown(new, owner, status.st_gid)
    with contextlib.suppress(PermissionError):  # some file systems have no modes
        os.chmod(new, stat.S_IMODE(status.st_mode))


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
    _remove_if_there(draft)
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            with contextlib.suppress(FileNotFoundError):
                copy_permissions(path, draft)
            file.write(content)
        sync(draft)
        if last_check is not None:
            last_check()
        os.replace(draft, path)
    finally:
        _remove_if_there(draft)
    sync(folder)


def move_into_place(draft: FilePath, path: FilePath) -> None:
    """Give a file that is on disk its name, durably."""
    os.replace(draft, path)
    sync(os.path.dirname(path))


def _remove_if_there(path: FilePath) -> None:
    if os.path.lexists(path):
        os.unlink(path)


def close_on_exec(path: FilePath) -> None:
    """Keep the programs that we start from inheriting a file that a library has opened."""
    status = os.stat(path)
    with contextlib.suppress(OSError):
        for descriptor in map(int, os.listdir("/dev/fd")):
            with contextlib.suppress(OSError):  # it was closed meanwhile
                if os.path.samestat(os.fstat(descriptor), status):
                    os.set_inheritable(descriptor, False)


def allocate(descriptor: int, size_bytes: int) -> None:
    """Give a sparse file its space, where the platform can."""
    if hasattr(os, "posix_fallocate") and os.fstat(descriptor).st_blocks * 512 < size_bytes:
        os.posix_fallocate(descriptor, 0, size_bytes)
