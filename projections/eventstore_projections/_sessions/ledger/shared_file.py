"""Writing a file that people and other programs write too."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from eventstore import StorageError
from eventstore_projections._kit.replace import replace_file
from eventstore_projections._kit.text_files import read_bytes

_LOCK = ".eventstore-ledger.lock"


class FileChangedError(StorageError):
    """Somebody wrote to a file between our reading and our writing. Worth a retry."""


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"{path} cannot be written ({error.strerror}). Nothing in the log is lost; mend that "
            "and run `eventstore ledger`."
        ) from error


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """One writer of ours at a time. The lock's file is there only while it is held."""
    path = directory / _LOCK
    while True:  # each turn follows another writer's whole update
        with writing(directory):
            directory.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            with writing(directory):
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if os.fstat(descriptor).st_nlink:
                try:
                    yield
                finally:
                    with suppress(OSError):
                        path.unlink()
                return
        finally:
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may have a copy
            os.close(descriptor)


def read(path: Path) -> bytes | None:
    return read_bytes(path) if os.path.exists(path) else None


def write(path: Path, old: bytes | None, new: bytes) -> None:
    """Durably turn the content ``old`` into ``new``: by appending, if that is all it takes."""
    if new == old:
        return
    with writing(path):
        if old is not None and new.startswith(old):
            _append(path, old, new[len(old) :])
        else:
            replace_file(path, new, 0o666, last_check=lambda: _check_unchanged(path, old))


def _check_unchanged(path: Path, old: bytes | None) -> None:
    if read(path) != old:
        raise FileChangedError(f"{path} keeps changing. Run `eventstore ledger` once it is still.")


def _append(path: Path, old: bytes, more: bytes) -> None:
    _check_unchanged(path, old)
    with open(path, "ab") as file:
        file.write(more)
        file.flush()
        os.fsync(file.fileno())
