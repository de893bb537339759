"""A SQLite file as the place for a store.

A new store, empty or filled, is made in a folder beside its place and then moved there. So a file
at that place is always a whole store, and its header already says whether it is encrypted.
"""

from __future__ import annotations

import contextlib
import os
import re
import sqlite3
from collections.abc import Iterator
from typing import Any

from eventstore._cache import Cache
from eventstore._diagnostics import diagnose
from eventstore._errors import (
    BusyError,
    CorruptionError,
    EncryptionError,
    InvalidInputError,
    StorageError,
    StoreNotFoundError,
)
from eventstore._os.files import move_into_place, sync
from eventstore._os.locks import temporary_lock
from eventstore.backends.keys import Key
from eventstore.backends.sharing import open_backends
from eventstore.backends.site import Fill, Site
from eventstore.backends.sqlite.backend import SCHEME, SqliteBackend, explain
from eventstore.backends.sqlite.file import (
    DatabaseFile,
    code_of,
    driver_for,
    status_of,
    sync_folders,
)

_STAGING, _DRAFT = "-staging", "store.db"
_COMPANIONS = ("-wal", "-shm", "-journal")


def _path_of(url: str) -> str:
    """No message repeats the URL, in which someone may have put a key."""
    path = url[len(SCHEME) :]
    if not url.lower().startswith(SCHEME) or not os.path.basename(path) or "\0" in path:
        raise InvalidInputError(
            "Write a SQLite location as text: sqlite:///state.db, or sqlite:////absolute/state.db."
        )
    if path == ":memory:":
        raise InvalidInputError('For a temporary store, give ":memory:" alone.')
    if re.search(r"\?\w+=", path):
        raise InvalidInputError("A SQLite location takes no options, and a key is never in it.")
    return os.path.realpath(os.path.expanduser(path))


class SqliteSite(Site):
    def __init__(self, url: str, key: Key | None) -> None:
        self._path = _path_of(url)
        self._key = key
        driver_for(key)

    def open(self, *, readonly: bool, cache: Cache | None = None) -> SqliteBackend:
        with self._explaining():
            if not readonly and not self._exists():
                self._build(None)
            with open_backends.lock:
                backend = self._backend().share()
        try:
            backend.file.check_key(self._key)
        except BaseException:
            backend.close()
            raise
        return backend.checked()

    def _backend(self) -> SqliteBackend:
        """This process's for the file, or else a new one. The caller holds the list's lock."""
        status = status_of(self._path)
        known = open_backends.by_place.get(place := (status.st_dev, status.st_ino))
        if isinstance(known, SqliteBackend) and known.file.is_in_place():
            return known
        file = DatabaseFile.recognise(self._path, self._key)
        file.check_key(self._key)
        return SqliteBackend(place, file)

    def create(self, fill: Fill) -> None:
        with self._explaining():
            exists = self._exists()
        if exists:
            return super().create(fill)
        with self._explaining():
            return self._build(fill)

    def _exists(self) -> bool:
        try:
            status_of(self._path)
        except StoreNotFoundError:
            return False
        return True

    def _build(self, fill: Fill | None) -> None:
        staging = self._path + _STAGING
        os.makedirs(os.path.dirname(self._path), mode=0o700, exist_ok=True)
        draft = os.path.join(staging, _DRAFT)
        if os.path.isdir(staging) and not all(n.startswith(_DRAFT) for n in _names_in(staging)):
            raise InvalidInputError(f"{staging} is in the way of a new store. Move it.")
        with temporary_lock(staging, is_folder=True):
            if self._exists():
                if fill is None:
                    return  # another process was first
                raise StorageError(f"Another process has just made a store at {self._path}.")
            if _remove(draft, "", *_COMPANIONS):
                diagnose("warning", "recovered", what="an unfinished store")
            DatabaseFile.create(draft, self._key)
            if fill is not None:
                site = SqliteSite(SCHEME + draft, self._key)
                with contextlib.closing(site.open(readonly=False)) as backend:
                    fill(backend)
                if os.path.exists(draft + "-wal"):  # closing says nothing of its failures
                    raise OSError("the copy could not be written out")
            sync(draft)
            _remove(self._path, *_COMPANIONS)  # a deleted store's WAL would be taken for this one's
            sync_folders(self._path)
            move_into_place(draft, self._path)

    def change_key(self, new_key: Key) -> None:
        with self._explaining(), open_backends.lock:
            file = (backend := self._backend()).file
            file.check_key(self._key)
            if backend in open_backends.by_place.values():
                raise self._in_use()
            with contextlib.closing(file.unlocked()) as database:
                self._take_alone(file, database)
                if file.key is not None and file.literal(file.key) == file.literal(new_key):
                    raise EncryptionError("The new key is the present one. Give another.")
                self._rewrite(file, database, new_key)

    def _take_alone(self, file: DatabaseFile, database: Any) -> None:
        try:
            database.execute("PRAGMA locking_mode = EXCLUSIVE").fetchall()
            file.prepare(database)
            verdict = database.execute("PRAGMA integrity_check(1)").fetchall()
        except driver_for(self._key).Error as error:
            is_busy = code_of(error) == sqlite3.SQLITE_BUSY
            raise self._in_use() if is_busy else explain(error, self._path, file) from None
        if verdict != [(b"ok",)]:
            raise CorruptionError(f"SQLite finds a fault in {self._path}")

    def _rewrite(self, file: DatabaseFile, database: Any, new_key: Key) -> None:
        """One transaction writes every page anew, so a kill leaves all under one of the keys."""
        try:
            sync_folders(self._path)
            database.execute(f"PRAGMA rekey = {file.literal(new_key)}").fetchall()
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            database.close()
            file.key = new_key
            file.connect().close()  # SQLCipher does not report every change that has failed
        except (OSError, driver_for(new_key).Error) as error:
            raise StorageError(
                f"Changing the key of {self._path} failed. Check the free space. The store is "
                "whole, under one of the two keys: keep both until you know which."
            ) from error

    def _in_use(self) -> BusyError:
        return BusyError(f"{self._path} is open. Close it everywhere, and then change its key.")

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (OSError, driver_for(self._key).Error) as error:
            raise explain(error, self._path) from error


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except FileNotFoundError:  # its user has just finished
        return []


def _remove(path: str, *suffixes: str) -> bool:
    found = [path + suffix for suffix in suffixes if os.path.lexists(path + suffix)]
    for name in found:
        os.unlink(name)
    return bool(found)
