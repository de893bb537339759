"""Writing a file that people and other programs write too."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from blake3 import blake3

from eventstore import StorageError
from eventstore.toolkit import replace_file, sync_file, temporary_lock
from eventstore_projections._kit.text_files import read_bytes

T = TypeVar("T")

_LOCK = ".eventstore-ledger.lock"
_ATTEMPTS = 8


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
    """One writer of ours at a time."""
    with ExitStack() as stack:
        with writing(directory):
            directory.mkdir(parents=True, exist_ok=True)
            stack.enter_context(temporary_lock(directory / _LOCK))
        yield


def retrying(update: Callable[[], T]) -> T:
    for _ in range(_ATTEMPTS - 1):
        with suppress(FileChangedError):
            return update()
    return update()


def digest(content: bytes | None) -> str | None:
    return None if content is None else blake3(content).hexdigest(16)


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
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(path, new, mode=0o666, last_check=lambda: _check_unchanged(path, old))


def _check_unchanged(path: Path, old: bytes | None) -> None:
    if read(path) != old:
        raise FileChangedError(f"{path} keeps changing. Run `eventstore ledger` once it is still.")


def _append(path: Path, old: bytes, more: bytes) -> None:
    _check_unchanged(path, old)
    with open(path, "ab") as file:
        file.write(more)
    sync_file(path)
