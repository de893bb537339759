"""Three tables in a SQLite file, in WAL mode, with a sync for every commit.

Writers take turns by a lock of our own, on the WAL file, which SQLite itself never locks. SQLite's
lock is not enough. Its waiters poll, so a busy process starves the others. And it is released
before the checkpoint that follows a commit, which up to SQLite 3.51.2 can lose a commit that
another process makes at that moment.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from eventstore._errors import BusyError, CorruptionError
from eventstore._os.files import sync
from eventstore._os.locks import FileLock
from eventstore.backends.interface import Item
from eventstore.backends.sqlite.file import (
    TABLES,
    DatabaseFile,
    is_same_file,
    patiently,
    sync_folders,
)
from eventstore.backends.storage import Storage

T = TypeVar("T")

_READER_WAIT_SECONDS = 60
_KEYS_AT_ONCE = 32  # each count is a statement of its own, and the driver keeps 128

_VALUE = "CAST(ifnull(value, '') AS BLOB)"  # whatever damage has made of it
_RANGE = "WHERE key >= ? AND key < ? ORDER BY key"
_GET = [f"SELECT key, {_VALUE} FROM {table} WHERE key IN (%s)" for table in TABLES]
_KEYS = [f"SELECT CAST(ifnull(key, '') AS BLOB) FROM {table} {_RANGE}" for table in TABLES]
_SCAN = [
    [
        f"SELECT CAST(ifnull(key, '') AS BLOB), {_VALUE} FROM {table} {_RANGE} {order} LIMIT ?"
        for order in ("ASC", "DESC")
    ]
    for table in TABLES
]
_PUT = [
    f"INSERT INTO {table} VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value"
    for table in TABLES
]
_DELETE = [f"DELETE FROM {table} WHERE key = ?" for table in TABLES]


class SqliteStorage(Storage):
    is_remote = False

    def __init__(self, file: DatabaseFile) -> None:
        self._file = file
        self._database = file.connect()
        self._lock: FileLock | None = None
        self._wal_status: os.stat_result

    def _rows(self, statement: str, *arguments: object) -> list[Any]:
        rows: list[Any] = self._database.execute(statement, arguments).fetchall()
        return rows

    def transact(self, work: Callable[[], T], *, write: bool) -> T:
        if write:
            return self._locked(lambda: self._within("BEGIN IMMEDIATE", work))
        return self._within("BEGIN", work)

    def _within(self, begin: str, work: Callable[[], T]) -> T:
        database = self._database
        try:
            patiently(database.execute, begin)
            result = work()
            database.commit()
            return result
        finally:
            database.rollback()  # first, and built in: see ``_os.locks`` on Ctrl-C

    def _locked(self, work: Callable[[], T]) -> T:
        self._file.check_in_place()
        if self._lock is None:
            self._lock = self._start_writing()
        elif not is_same_file(self._wal_status, self._file.wal_path):
            raise OSError("its WAL was deleted while open")
        return self._lock.hold(work)

    def _start_writing(self) -> FileLock:
        """Build on nothing that may not be on disk, such as a commit whose sync has failed."""
        self._database.close()  # if a file once failed to open, SQLite has it for reading only
        self._database = self._file.connect()
        sync_folders(self._file.path)
        self._wal_status = os.stat(self._file.wal_path)
        lock = FileLock(self._file.wal_path)
        lock.hold(lambda: self._rows("PRAGMA wal_checkpoint(RESTART)"))
        return lock

    def get_many(self, table: int, keys: Sequence[bytes]) -> list[bytes | None]:
        found: dict[bytes, bytes] = {}
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            some = keys[start : start + _KEYS_AT_ONCE]
            found.update(patiently(self._rows, _GET[table] % ",".join("?" * len(some)), *some))
        return [found.get(key) for key in keys]

    def scan(self, table: int, low: bytes, high: bytes, limit: int, reverse: bool) -> list[Item]:
        return patiently(self._rows, _SCAN[table][reverse], low, high, limit)

    def keys(self, table: int, low: bytes, high: bytes) -> list[bytes]:
        return [key for (key,) in patiently(self._rows, _KEYS[table], low, high)]

    def put(self, table: int, items: Sequence[Item]) -> None:
        self._database.executemany(_PUT[table], items)

    def delete(self, table: int, keys: Sequence[bytes]) -> None:
        self._database.executemany(_DELETE[table], [(key,) for key in keys])

    def size_bytes(self) -> int:
        """That of the file, once the WAL has been moved into it."""
        count, size = (self._rows(f"PRAGMA page_{it}")[0][0] for it in ("count", "size"))
        return int(count) * int(size)

    def check(self) -> None:
        if (verdict := self._rows("PRAGMA integrity_check(1)")[0][0]) != b"ok":
            problem = " ".join(verdict.decode(errors="replace").split())
            raise CorruptionError(f"SQLite finds a fault in {self._file.path} ({problem})")

    def reclaim(self) -> None:
        """Write every page anew, and then empty the WAL, which waits for the older readers."""
        self._rows("PRAGMA temp_store = FILE")  # for the whole copy, which has the store's key
        self._locked(lambda: patiently(self._rows, "VACUUM"))
        deadline = time.monotonic() + _READER_WAIT_SECONDS
        while self._locked(lambda: self._rows("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]):
            if time.monotonic() > deadline:
                raise BusyError(
                    f"A reader of {self._file.path} keeps its old pages in use, so removed bytes "
                    "are still there. Resume or end that process, and compact again."
                )
            time.sleep(0.01)
        sync(self._file.wal_path)

    def close(self) -> None:
        if self._lock is not None:
            self._lock.close()
        self._database.close()


class UnwritableStorage(SqliteStorage):
    """For a file that nobody has open, where we may not make a WAL, as on a read-only disk.

    SQLite then takes no locks, and trusts that the file stays as it is. So a read counts only if it
    has.
    """

    def __init__(self, file: DatabaseFile) -> None:
        self._file, self._lock = file, None
        self._connect()

    def _connect(self) -> None:
        self._seen = self._file.state_at_rest()
        self._database = self._file.connect(is_immutable=self._seen is not None)

    def transact(self, work: Callable[[], T], *, write: bool) -> T:
        if write:
            raise PermissionError("its file or its folder is read-only")
        while True:
            try:
                result = super().transact(work, write=False)
                if self._is_current():
                    return result
            except Exception:
                if self._is_current():
                    raise
            self._database.close()
            self._connect()

    def _is_current(self) -> bool:
        return self._seen is None or self._seen == self._file.state_at_rest()
