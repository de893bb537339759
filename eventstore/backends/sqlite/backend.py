"""What the connections of one process to one SQLite file have in common.

The last process to close a file deletes its WAL, and knows that it is the last by the locks. A
process that has copied its own open store has lost those, and would go on to commit to a deleted
WAL. So the two locks that mean "in use" are pinned for as long as there are connections.
"""

from __future__ import annotations

import os
import shutil
import sqlite3
from collections.abc import Iterable
from datetime import UTC, datetime

from eventstore._errors import CorruptionError, StorageError
from eventstore._os.pins import Pins
from eventstore.backends.interface import Item
from eventstore.backends.pooled import PooledBackend
from eventstore.backends.sqlite.file import DatabaseFile, code_of
from eventstore.backends.sqlite.storage import SqliteStorage, UnwritableStorage

SCHEME = "sqlite:///"

_SHARED_BYTE, _WAL_INDEX_IN_USE_BYTE = 0x4000_0002, 128  # as SQLite's file formats have them
_PAGE_BYTES, _BYTES_PER_ITEM = 4096, 14


class SqliteBackend(PooledBackend):
    is_remote = False

    def __init__(self, place: tuple[int, int], file: DatabaseFile) -> None:
        super().__init__(place, SCHEME + file.path)
        self.file, self.key = file, file.key
        self._pins = Pins()

    def _connect(self) -> SqliteStorage:
        if not self.file.is_writable():
            return UnwritableStorage(self.file)
        storage = SqliteStorage(self.file)
        if not self._pins:
            self._pins.add(self.file.path, _SHARED_BYTE)
            self._pins.add(self.file.path + "-shm", _WAL_INDEX_IN_USE_BYTE)
        return storage

    def _disconnect(self) -> None:
        self._pins.release()
        super()._disconnect()
        self._pins.close()

    def explain(self, error: Exception) -> Exception:
        return explain(error, self.file.path, self.file)

    def now(self) -> datetime:
        return datetime.now(UTC)

    def gauges(self) -> dict[str, int]:
        folder = os.path.dirname(self.file.path)
        return {"free_bytes": self._explaining(lambda: shutil.disk_usage(folder).free)}

    def packed_bytes(self, items: Iterable[Item]) -> int:
        return 2 * _PAGE_BYTES + sum(2 * len(k) + len(v) + _BYTES_PER_ITEM for k, v in items)


def explain(error: Exception, path: str, file: DatabaseFile | None = None) -> Exception:
    """Whatever is neither SQLite's nor the system's stays as it is."""
    code, failure = code_of(error), error
    if code == sqlite3.SQLITE_NOTADB and file is not None and file.key is not None:
        failure = file.wrong_key()
    elif code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR) or (
        isinstance(error, UnicodeDecodeError)  # of a message that quotes a damaged schema
    ):
        failure = CorruptionError(f"SQLite cannot read {path} ({error})")
    elif code is not None or isinstance(error, OSError):
        failure = StorageError(
            f"Cannot use the store at {path}: {error}. Check the free space and the permissions."
        )
    if failure is not error:
        failure.__cause__ = error
    return failure
