"""An embedded store's folder: a marker, and the generation folder that it points to.

The marker is written first and replaced atomically, so a folder is never half a store, and a lost
``data.mdb`` is never taken for an empty one.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec

from eventstore._diagnostics import diagnose
from eventstore._errors import CorruptionError, FormatError, StorageError, StoreNotFoundError
from eventstore._os.files import copy_permissions, patiently, replace_file, sync
from eventstore._os.locks import temporary_lock
from eventstore.backends.interface import FORMAT_VERSION

MARKER = "eventstore.json"
STAGING = "next-generation"
_DISCARD_SECONDS = 10.0
_GENERATION = re.compile(r"log-[0-9a-f]{12}")


class _Marker(msgspec.Struct):
    format: int
    generation: Any = None  # None while the store is being created


def _check_is_folder(path: str) -> None:
    if not os.path.isdir(path):
        raise FormatError(f"{path} is a file. A store is a folder; choose another path.")


def _make(path: str) -> None:
    parent = os.path.dirname(path)
    if not os.path.exists(parent):
        _make(parent)
    _check_is_folder(parent)
    os.makedirs(path, mode=0o700, exist_ok=True)


class Folder:
    def __init__(self, path: str, *, create: bool) -> None:
        self.path = os.path.realpath(os.path.expanduser(path))
        if not os.path.exists(self.path):
            if not create:
                raise self.not_found()
            _make(self.path)
        _check_is_folder(self.path)

    def not_found(self) -> StoreNotFoundError:
        return StoreNotFoundError(
            f"There is no store at {self.path}. Check the location, or write to it to create one."
        )

    def generation(self) -> str | None:
        """The path of the current generation, or ``None`` if there is no store yet."""
        entries = os.listdir(self.path)  # before the marker, which a creator writes first
        try:
            with patiently(lambda: open(os.path.join(self.path, MARKER), "rb")) as file:
                marker = msgspec.json.decode(file.read(4096), type=_Marker)
        except FileNotFoundError:
            self._check_unused(entries)
            return None
        except (msgspec.MsgspecError, UnicodeError) as error:
            raise CorruptionError(f"{MARKER} in {self.path} cannot be read") from error
        if marker.format != FORMAT_VERSION:
            raise FormatError(
                f"The store at {self.path} has format {marker.format}, and this release reads "
                f"format {FORMAT_VERSION}. Upgrade agent-eventstore."
            )
        if marker.generation is None:
            return None
        if not _GENERATION.fullmatch(str(marker.generation)):
            raise CorruptionError(f"{MARKER} in {self.path} names no generation")
        return os.path.join(self.path, str(marker.generation))

    def _check_unused(self, entries: list[str]) -> None:
        if any(map(_GENERATION.fullmatch, entries)):
            raise CorruptionError(f"{MARKER} is missing from {self.path}")
        if "data.mdb" in entries:
            raise FormatError(
                f"{self.path} holds an LMDB database that is not a store. Choose another folder."
            )

    def generations(self) -> list[str]:
        """The current generation, and any that a crash left behind."""
        names = filter(_GENERATION.fullmatch, os.listdir(self.path))
        return [os.path.join(self.path, name) for name in names]

    def new_generation(self) -> str:
        path = os.path.join(self.path, f"log-{os.urandom(6).hex()}")
        _make(path)
        sync(self.path)
        return path

    def sync_path_to(self, generation: str) -> None:
        """Make the whole way to a generation's file durable.

        Whoever made the folders, copied the store or last replaced the marker may not have.
        """
        for path in (generation, os.path.join(self.path, MARKER), self.path):
            sync(path)
        path = self.path
        while not os.path.ismount(path) and path != os.path.dirname(path):
            path = os.path.dirname(path)
            with contextlib.suppress(PermissionError):  # then it is no folder of ours
                sync(path)

    def point_to(self, generation: str | None) -> None:
        """Replace the marker, durably. The caller holds the write lock."""
        marker = _Marker(FORMAT_VERSION, generation and os.path.basename(generation))
        path = os.path.join(self.path, MARKER)
        replace_file(path, msgspec.json.encode(marker) + b"\n", draft=path + ".new")

    def is_vacant(self) -> bool:
        """Whether it holds nothing, or only what a killed attempt to make a store left."""
        ours = {STAGING, MARKER, MARKER + ".new"}
        others = [n for n in os.listdir(self.path) if n not in ours and n != "lost+found"]
        return all(map(_GENERATION.fullmatch, others)) and self.generation() is None

    @contextlib.contextmanager
    def staging(self) -> Iterator[str]:
        """An empty folder within, for one user at a time, which is deleted afterwards."""
        path = os.path.join(self.path, STAGING)
        if os.path.islink(path):
            raise FormatError(f"{path} is a link, where the store needs a folder. Remove it.")
        with temporary_lock(path, is_folder=True):
            copy_permissions(self.path, path)
            for leftover in os.listdir(path):
                shutil.rmtree(os.path.join(path, leftover))
                diagnose("warning", "recovered", what="an unfinished copy")
            yield path

    def adopt(self, generation: str) -> str:
        """Move a finished generation here. The caller holds the write lock."""
        path = os.path.join(self.path, os.path.basename(generation))
        if (current := self.generation()) is None:
            self.point_to(None)
        else:
            for name in ("", "data.mdb", "lock.mdb"):
                copy_permissions(os.path.join(current, name), os.path.join(generation, name))
        sync(os.path.join(generation, "data.mdb"))
        sync(generation)
        patiently(partial(os.rename, generation, path))
        sync(self.path)
        return path

    def discard_old_generations(self) -> None:
        """The caller holds the staging folder's lock, without which nobody adds a generation."""
        for path in set(self.generations()) - {self.generation()}:
            sync(self.path)  # until the marker is durable, a power cut can bring back the last
            try:
                patiently(partial(shutil.rmtree, path), _DISCARD_SECONDS)
            except PermissionError as error:
                raise StorageError(
                    f"The store is whole, but its old files in {path} cannot be deleted, and they "
                    "may hold what was erased. End the program that has them open, or check the "
                    "permissions, and compact again."
                ) from error
