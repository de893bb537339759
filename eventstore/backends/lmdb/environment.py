"""One generation of an embedded store: an LMDB environment, and transactions on it."""

from __future__ import annotations

import contextlib
import mmap
import os
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice, takewhile
from operator import itemgetter

import lmdb

from eventstore._diagnostics import diagnose
from eventstore._errors import CorruptionError, EventStoreError, StorageError
from eventstore._os import WINDOWS
from eventstore._os.files import close_on_exec
from eventstore.backends.interface import LOG, Item
from eventstore.backends.lmdb.data_file import DataFile, on_file
from eventstore.backends.lmdb.locks import open_with_locks
from eventstore.backends.lmdb.meta_pages import check_choice
from eventstore.backends.lmdb.page_check import check_every_page
from eventstore.backends.lmdb.tree_check import tree_flaw

_TABLE_NAMES = (b"log", b"pieces", b"rows")
_MIB = 1 << 20
_MIN_MAP_BYTES = 64 * _MIB
_GROWTH_BYTES = 64 * 1024
_MAX_READERS = 1024
_STALE_COMMITS = 1000
_PAGE_HEADER_BYTES, _NODE_HEADER_BYTES = 16, 10
_SPARE_PAGES = 3  # a table's share of the meta pages, and of those that commits leave free

_value_of = itemgetter(1)

RETIRED = b"retired"
"""A key of LMDB's main table, set before the marker is pointed at another generation."""

_DAMAGE = (
    lmdb.BadTxnError,
    lmdb.CorruptedError,
    lmdb.CursorFullError,
    lmdb.IncompatibleError,
    lmdb.InvalidError,
    lmdb.NotFoundError,
    lmdb.PageNotFoundError,
    lmdb.VersionMismatchError,
)
_ADVICE: dict[type, str] = {
    lmdb.MemoryError: "Its file must fit in the address space: raise the limit (ulimit -v).",
}


class MapFull(BaseException):
    """The transaction must run again on a larger map. No ``except Exception`` may stop it."""


class SuspectFileError(Exception):
    """``data.mdb`` looks damaged, and only the holder of the write lock can tell if it is."""


def translate(error: lmdb.Error | OSError, path: str) -> EventStoreError:
    if isinstance(error, _DAMAGE):
        return CorruptionError(f"LMDB cannot read {path} ({error})")
    advice = _ADVICE.get(type(error), "Check the free space and the permissions.")
    return StorageError(f"Cannot use the store at {path}: {error}. {advice}")


class Environment:
    def __init__(
        self,
        path: str,
        *,
        writable: bool,
        is_locked: bool,
        outgrown_bytes: int = 0,
        create: bool = False,
    ) -> None:
        self.path = path
        self.writable = writable
        self.data_path = os.path.join(path, "data.mdb")
        self._is_growing = False
        size = 0 if create else self._checked_size(is_locked)
        try:
            self._map(_map_bytes(size, outgrown_bytes, writable))
        except lmdb.MemoryError:  # the address space is limited
            self._map((max(outgrown_bytes * 9 // 8, size) // _MIB + 1) * _MIB)
        try:
            self.lmdb = self._locks.environment
            self.read, self.write = self._locks.reader(), self._locks.write
            close_on_exec(self.data_path)  # LMDB would let programs that we start inherit it
            if writable and self.pad():
                diagnose("warning", "recovered", what="a short data file")
            self.clear_dead_readers()
            self.tables = self._open_tables(create)
            self.inode = os.stat(self.data_path).st_ino
        except BaseException:
            self.close()
            raise

    def _map(self, size_bytes: int) -> None:
        lock_path = os.path.join(self.path, "lock.mdb")
        can_lock = self.writable or os.access(
            lock_path if os.path.exists(lock_path) else self.path, os.W_OK
        )
        self.map_bytes = size_bytes
        opener = partial(
            lmdb.open,
            map_size=size_bytes,
            readonly=not self.writable,
            lock=can_lock,
            create=False,
            mode=0o600,
            max_dbs=len(_TABLE_NAMES),
            max_readers=_MAX_READERS,
            lib_version=0,
        )
        self._locks = open_with_locks(self.path, _MAX_READERS, opener, can_lock=can_lock)

    def _checked_size(self, is_locked: bool) -> int:
        """Before LMDB sees the file, since on Windows it fills a short one up with zeros."""
        if not os.path.getsize(self.data_path):
            raise CorruptionError(f"{self.data_path} is empty")
        try:
            on_file(self.data_path, check_choice)
            on_file(self.data_path, partial(_check_length, is_locked))
        except CorruptionError:
            if is_locked:
                raise
            raise SuspectFileError from None
        return os.path.getsize(self.data_path)

    def _open_tables(self, create: bool) -> list[lmdb._Database]:
        def open_all(txn: lmdb.Transaction[bytes] | None = None) -> list[lmdb._Database]:
            tables = [self.lmdb.open_db(name, txn, create=create) for name in _TABLE_NAMES]
            if txn is not None:
                txn.commit()
            return tables

        return self.write(open_all) if self.writable else self._locks.as_reader(open_all)

    def used_bytes(self) -> int:
        return (self.lmdb.info()["last_pgno"] + 1) * self.lmdb.stat()["psize"]

    def pad(self) -> bool:
        """Bring the file to the length that LMDB counts. The caller holds the write lock."""
        if is_short := (used := self.used_bytes()) > os.path.getsize(self.data_path):
            os.truncate(self.data_path, used)
        return is_short

    def clear_dead_readers(self) -> int:
        """A killed reader keeps every later page from reuse."""
        if cleared := self._locks.clear_dead_readers():
            diagnose("warning", "recovered", what="dead readers", count=cleared)
        return cleared

    def stale_readers(self) -> int:
        self.clear_dead_readers()
        oldest_allowed = self.lmdb.info()["last_txnid"] - _STALE_COMMITS
        return sum(commit < oldest_allowed for commit in self._locks.commits_being_read())

    def is_in_place(self) -> bool:
        """Whether the file is still the one at the path; a write to another would be lost."""
        try:
            status = os.stat(self.data_path)
        except FileNotFoundError:
            return False
        self._is_growing = status.st_size % _GROWTH_BYTES != 0
        return status.st_ino == self.inode

    def grow_ahead(self) -> None:
        """If LMDB has lengthened the file, fill it up to a round size. The caller holds the lock.

        To sync a file that has grown takes half as long again, so it should grow seldom.
        """
        if self._is_growing:
            with contextlib.suppress(OSError), open(self.data_path, "r+b", buffering=0) as file:
                file.write(bytes(-file.seek(0, os.SEEK_END) % _GROWTH_BYTES))

    def close(self) -> None:
        """It may be called again, as after a Ctrl-C."""
        self._locks.close()


def _map_bytes(file_bytes: int, outgrown_bytes: int, writable: bool) -> int:
    """On Windows a writer makes the file as long as its map, and a reader maps just the file.

    If that reader were told of a larger map, it would not notice the file grow, and would crash.
    """
    if WINDOWS and not writable:
        return file_bytes
    room_bytes = 0 if WINDOWS else file_bytes // 2
    return -(-max(_MIN_MAP_BYTES, 2 * outgrown_bytes, file_bytes + room_bytes) // _MIB) * _MIB


def _check_length(is_locked: bool, file: DataFile) -> None:
    """Reading past a truncated file's end is a SIGBUS.

    A healthy file can be short too: LMDB does not write pages that one transaction both took and
    freed. ``pad`` makes that rare, and a check of every page tells the two apart.
    """
    if (file.metas()[-1].last_page + 1) * file.page_bytes > file.size_bytes():
        if not is_locked:
            raise SuspectFileError
        check_every_page(file)


class Transaction:
    """The backend's ``Reader`` and ``Writer``. Users' code can run in one, so errors are ours."""

    __slots__ = ("_txn", "environment", "has_deleted")

    def __init__(self, environment: Environment, txn: lmdb.Transaction[bytes]) -> None:
        self.environment = environment
        self._txn = txn
        self.has_deleted = False

    def get_many(self, table: int, keys: Sequence[bytes]) -> list[bytes | None]:
        db = self.environment.tables[table]
        try:
            if len(keys) == 1:
                return [self._txn.get(keys[0], None, db)]
            # One call, since each gives up the GIL and may have to wait for it.
            found = self._txn.cursor(db).getmulti(keys)
            if len(found) == len(keys):
                return [*map(_value_of, found)]
            return list(map(dict(found).get, keys))
        except lmdb.Error as error:
            raise self._failure(error) from error

    def scan(self, table: int, low: bytes, high: bytes, limit: int, reverse: bool) -> list[Item]:
        try:
            cursor = self._txn.cursor(self.environment.tables[table])
            if reverse and (cursor.prev() if cursor.set_range(high) else cursor.last()):
                items = takewhile(lambda item: item[0] >= low, cursor.iterprev())
            elif not reverse and cursor.set_range(low):
                items = takewhile(lambda item: item[0] < high, cursor.iternext())
            else:
                return []
            return list(islice(items, limit))
        except lmdb.Error as error:
            raise self._failure(error) from error

    def keys(self, table: int, low: bytes, high: bytes) -> list[bytes]:
        try:
            cursor = self._txn.cursor(self.environment.tables[table])
            found = cursor.iternext(values=False) if cursor.set_range(low) else ()
            return list(takewhile(high.__gt__, found))
        except lmdb.Error as error:
            raise self._failure(error) from error

    def last_of(self, table: int, ranges: Sequence[tuple[bytes, bytes]]) -> list[Item | None]:
        found: list[Item | None] = []
        try:
            cursor = self._txn.cursor(self.environment.tables[table])
            for low, high in ranges:
                exists = cursor.prev() if cursor.set_range(high) else cursor.last()
                found.append(item if exists and low <= (item := cursor.item())[0] < high else None)
        except lmdb.Error as error:
            raise self._failure(error) from error
        return found

    def append(self, records: Sequence[Item]) -> None:
        self.environment.grow_ahead()
        self._append(records)

    def _append(self, records: Sequence[Item]) -> None:
        if self._put(LOG, records, append=True) != len(records):
            raise CorruptionError("the log holds a record past its head")

    def put(self, table: int, items: Sequence[Item]) -> None:
        self._put(table, items, append=False)

    def _put(self, table: int, items: Sequence[Item], append: bool) -> int:
        try:
            cursor = self._txn.cursor(self.environment.tables[table])
            return cursor.putmulti(items, append=append)[1]
        except lmdb.Error as error:
            raise self._failure(error) from error

    def delete(self, table: int, keys: Sequence[bytes]) -> None:
        self.has_deleted = True
        db = self.environment.tables[table]
        try:
            for key in keys:
                self._txn.delete(key, db=db)
        except lmdb.Error as error:
            raise self._failure(error) from error

    def clear(self, table: int, low: bytes, high: bytes) -> None:
        self.has_deleted = True
        try:
            cursor = self._txn.cursor(self.environment.tables[table])
            while cursor.set_range(low) and low <= cursor.key() < high:
                cursor.delete()
        except lmdb.Error as error:
            raise self._failure(error) from error

    def check_trees(self) -> None:
        for table in self.environment.tables:
            if flaw := tree_flaw(self._txn, table):
                raise CorruptionError(f"in {self.environment.data_path}, {flaw}")

    def retire(self) -> None:
        self._txn.put(RETIRED, b"")

    def _failure(self, error: lmdb.Error) -> BaseException:
        if isinstance(error, lmdb.MapFullError):
            return MapFull()
        return translate(error, self.environment.path)


class PackingTransaction(Transaction):
    """For a copy, whose keys mostly come in order: appending them leaves full pages."""

    __slots__ = ()

    def append(self, records: Sequence[Item]) -> None:
        self._append(records)

    def put(self, table: int, items: Sequence[Item]) -> None:
        if self._put(table, items, append=True) != len(items):
            super().put(table, items)


def packed_bytes(items: Iterable[Item]) -> int:
    """The pages that LMDB fills when the items are appended to a table."""
    room = mmap.PAGESIZE - _PAGE_HEADER_BYTES
    leaves = overflow = used = key_bytes = 0
    for key, value in items:
        size = _NODE_HEADER_BYTES + len(key) + len(value)
        if size > room // 2:
            overflow += -(-(_PAGE_HEADER_BYTES + len(value)) // mmap.PAGESIZE)
            size += 8 - len(value)
        used += size + size % 2
        if used > room:
            leaves, used, key_bytes = leaves + 1, size, key_bytes + _NODE_HEADER_BYTES + len(key)
    return (_SPARE_PAGES + leaves + overflow) * mmap.PAGESIZE + key_bytes
