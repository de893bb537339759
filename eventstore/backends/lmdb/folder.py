"""An embedded store's folder: a marker, and the generation folder that it points to.

The marker is written first and replaced atomically, so a folder is never half a store, and a lost
``data.mdb`` is never taken for an empty one.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import shutil
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import msgspec

from eventstore._diagnostics import diagnose
from eventstore._errors import CorruptionError, FormatError, StoreNotFoundError
from eventstore.backends.interface import FORMAT_VERSION, reentry_error

T = TypeVar("T")

MARKER = "eventstore.json"
WORKSHOP = "next-generation"
_GENERATION = re.compile(r"log-[0-9a-f]{12}")


class _Marker(msgspec.Struct):
    format: int
    generation: Any = None  # None while the store is being created


def sync(path: str) -> None:
    """Make a file's content, or a folder's entries, durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def inherit(old: str, new: str) -> None:
    """Keep owner and mode, so that an administrator's compaction does not lock a service out."""
    status = os.stat(old)
    for owner in (-1, status.st_uid):
        with contextlib.suppress(PermissionError):
            os.chown(new, owner, status.st_gid)
    with contextlib.suppress(PermissionError):  # some file systems have no modes
        shutil.copymode(old, new)


def _check_is_folder(path: str) -> None:
    if not os.path.isdir(path):
        raise FormatError(f"{path} is a file. A store is a folder; choose another path.")


def _make(path: str) -> None:
    parent = os.path.dirname(path)
    if not os.path.exists(parent):
        _make(parent)
    _check_is_folder(parent)
    os.makedirs(path, mode=0o700, exist_ok=True)


def _lock_folder(path: str) -> int | None:
    """Make a folder and wait for its lock. ``None`` if it was deleted meanwhile."""
    if os.path.islink(path):
        raise FormatError(f"{path} is a link, where the store needs a folder. Remove it.")
    with contextlib.suppress(FileExistsError):
        os.mkdir(path, mode=0o700)
    with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as unless_locked:
        descriptor = os.open(path, os.O_RDONLY)
        unless_locked.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        if os.path.samestat(os.fstat(descriptor), os.stat(path)):
            unless_locked.pop_all()
            return descriptor
    return None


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
            with open(os.path.join(self.path, MARKER), "rb") as file:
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

    def secure(self, generation: str) -> None:
        """Make the whole way to a generation's file durable.

        Whoever made the folders, copied the store or last replaced the marker may not have.
        """
        for path in (generation, os.path.join(self.path, MARKER), self.path):
            sync(path)
        path = self.path
        while not os.path.ismount(path):
            path = os.path.dirname(path)
            with contextlib.suppress(PermissionError):  # then it is no folder of ours
                sync(path)

    def point_to(self, generation: str | None) -> None:
        """Replace the marker, durably. The caller holds the write lock."""
        marker = _Marker(FORMAT_VERSION, generation and os.path.basename(generation))
        draft = os.path.join(self.path, MARKER + ".new")
        with open(draft, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(msgspec.json.encode(marker) + b"\n")
        with contextlib.suppress(FileNotFoundError):
            inherit(os.path.join(self.path, MARKER), draft)
        sync(draft)
        os.replace(draft, os.path.join(self.path, MARKER))
        sync(self.path)

    def is_vacant(self) -> bool:
        """Whether it holds nothing, or only what a killed attempt to make a store left."""
        ours = {WORKSHOP, MARKER, MARKER + ".new"}
        others = [n for n in os.listdir(self.path) if n not in ours and n != "lost+found"]
        return all(map(_GENERATION.fullmatch, others)) and self.generation() is None

    @contextlib.contextmanager
    def workshop(self) -> Iterator[str]:
        """An empty folder within, for one user at a time, which is deleted afterwards."""
        path = os.path.join(self.path, WORKSHOP)
        while (held := _lock_folder(path)) is None:
            pass  # its last user has just deleted it
        try:
            inherit(self.path, path)
            for leftover in os.listdir(path):
                shutil.rmtree(os.path.join(path, leftover))
                diagnose("warning", "recovered", what="an unfinished copy")
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)
            fcntl.flock(held, fcntl.LOCK_UN)  # a forked child may share the descriptor
            os.close(held)

    def take_in(self, generation: str) -> str:
        """Move a finished generation here. The caller holds the write lock."""
        path = os.path.join(self.path, os.path.basename(generation))
        if (current := self.generation()) is None:
            self.point_to(None)
        else:
            for name in ("", "data.mdb", "lock.mdb"):
                inherit(os.path.join(current, name), os.path.join(generation, name))
        sync(os.path.join(generation, "data.mdb"))
        sync(generation)
        os.rename(generation, path)
        sync(self.path)
        return path

    def throw_out(self) -> None:
        """Move all generations but the current to the workshop. The caller holds both locks."""
        for path in set(self.generations()) - {self.generation()}:
            sync(self.path)  # until the marker is durable, a power cut can bring back the last
            os.rename(path, os.path.join(self.path, WORKSHOP, os.path.basename(path)))


class WriteLock:
    """One writer among all threads and processes, by ``flock`` on the store's folder.

    LMDB's own lock is not enough: a process loses it by closing any descriptor of ``lock.mdb``,
    as a ``copytree`` does, and a wait for it ignores Ctrl-C.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._threads = threading.Lock()
        self._claimants: set[int] = set()
        self._open()

    def _open(self) -> None:
        self._descriptor = os.open(self._path, os.O_RDONLY)
        self._close = weakref.finalize(self, os.close, self._descriptor)
        self._close.atexit = False  # exit handlers may still write

    def has_this_thread(self) -> bool:
        """Whether it holds the lock, or is waiting for it."""
        return threading.get_ident() in self._claimants

    def hold(self, work: Callable[[], T]) -> T:
        if (thread := threading.get_ident()) in self._claimants:
            raise reentry_error()
        try:
            self._claimants.add(thread)
            with self._threads:
                if not self._close.alive:
                    self._open()
                try:
                    fcntl.flock(self._descriptor, fcntl.LOCK_EX)
                    return work()
                finally:
                    fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        finally:
            self._claimants.discard(thread)

    def close(self) -> None:
        with self._threads:
            self._close()

    def forget(self) -> None:
        """After a fork, the inherited descriptor would share the parent's lock."""
        self._threads, self._claimants = threading.Lock(), set()
        self._close()
