"""A store's SQLite file: making one, recognising one, and connecting to it.

SQLite's locks are the ordinary ones of POSIX, which a process loses when it closes any descriptor
of the file. So the header is read only while this process has no connection, and SQLite and
SQLCipher never both have a file open in it.
"""

from __future__ import annotations

import contextlib
import os
import sqlite3
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from eventstore._errors import (
    CorruptionError,
    EncryptionError,
    FormatError,
    MissingExtraError,
    StorageError,
    StoreNotFoundError,
)
from eventstore._os.files import sync
from eventstore.backends.interface import FORMAT_VERSION
from eventstore.backends.keys import KEY_FILE_VARIABLE, KEY_VARIABLE, Key

T = TypeVar("T")

TABLES = ("log", "pieces", "rows")
# Without a rowid, a search reads every value that it passes. Only records are small enough.
_SCHEMA = [
    "CREATE TABLE log (key BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID",
    "CREATE TABLE pieces (key BLOB PRIMARY KEY, value BLOB)",
    "CREATE TABLE rows (key BLOB PRIMARY KEY, value BLOB)",
]
_APPLICATION_ID = b"evst"
_PLAIN = b"SQLite format 3\0"  # an encrypted file begins with its salt instead
_PAGE_BYTES = 4096
_SETTINGS = (
    "synchronous = FULL",
    "fullfsync = ON",  # on macOS, nothing less flushes the drive
    "journal_size_limit = 8388608",
    "temp_store = MEMORY",
    "trusted_schema = OFF",
    "cell_size_check = ON",
    "secure_delete = OFF",  # as builds differ. Compaction is what removes bytes
)
_BUSY_SECONDS = 0.05


def code_of(error: BaseException) -> int | None:
    """SQLite's primary result code, from either driver."""
    code = getattr(error, "sqlite_errorcode", None)
    return None if code is None else code & 0xFF


def patiently(request: Callable[..., T], *arguments: object) -> T:
    """Repeat it while the file is locked. SQLite's own wait is short, as it ignores Ctrl-C."""
    while True:
        try:
            return request(*arguments)
        except Exception as error:
            if code_of(error) != sqlite3.SQLITE_BUSY:
                raise


def driver_for(key: Key | None) -> Any:
    if key is None:
        return sqlite3
    try:
        import sqlcipher3
    except ImportError as error:
        raise MissingExtraError("An encrypted store", "encryption") from error
    return sqlcipher3


def status_of(path: str) -> os.stat_result:
    """Of the file, if it may be a store. An empty one is none, as ``mkstemp`` leaves it."""
    with contextlib.suppress(FileNotFoundError):
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise FormatError(f"{path} is no file. After sqlite:/// comes the name of one.")
        if status.st_size:
            return status
        if os.path.getsize(path + "-wal"):
            raise CorruptionError(f"{path} is empty")
    raise StoreNotFoundError(
        f"There is no store at {path}. Check the location, or write to it to create one."
    )


class DatabaseFile:
    def __init__(self, path: str, key: Key | None, header: bytes) -> None:
        self.path, self.wal_path = path, path + "-wal"
        self.key = key
        self._salt = None if header.startswith(_PLAIN) else header[: len(_PLAIN)]
        self._status = os.stat(path)

    @classmethod
    def recognise(cls, path: str, key: Key | None) -> DatabaseFile:
        with open(path, "rb") as file:
            header = file.read(_PAGE_BYTES)
        if header.startswith(_PLAIN) and header[68:72] != _APPLICATION_ID:
            raise _foreign(path)
        if len(header) < _PAGE_BYTES and not header.startswith(_PLAIN):
            raise FormatError(f"{path} is not a store. Choose another path.")
        return cls(path, key, header)

    @classmethod
    def create(cls, path: str, key: Key | None) -> None:
        """Make an empty store, where nobody else looks."""
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        file = cls(path, key, _PLAIN if key is None else os.urandom(len(_PLAIN)))
        with contextlib.closing(file.unlocked()) as database:
            for statement in (
                "PRAGMA journal_mode = OFF",
                "PRAGMA synchronous = OFF",  # it is synced before it is moved into place
                f"PRAGMA page_size = {_PAGE_BYTES}",
                "BEGIN",
                f"PRAGMA application_id = {int.from_bytes(_APPLICATION_ID)}",
                f"PRAGMA user_version = {FORMAT_VERSION}",
                *_SCHEMA,
                "COMMIT",
            ):
                database.execute(statement).fetchall()
            if database.execute("PRAGMA journal_mode = WAL").fetchall() != [(b"wal",)]:
                raise OSError("its file system cannot hold SQLite's WAL")

    def check_key(self, key: Key | None) -> None:
        """That there is one if and only if the file needs it, and that it is this one's."""
        if self._salt is None and key is not None:
            raise EncryptionError(
                f"A key was given, but the store at {self.path} is not encrypted. Leave the key "
                "out, or make an encrypted backup of the store and use that."
            )
        if self._salt is not None and key is None:
            raise EncryptionError(
                f"{self.path} is encrypted, or is not a store. Give its key as key=, in "
                f"${KEY_VARIABLE}, or in a file that ${KEY_FILE_VARIABLE} names."
            )
        if key is not None and self.key is not None and self.literal(key) != self.literal(self.key):
            raise self.wrong_key()

    def wrong_key(self) -> EncryptionError:
        return EncryptionError(
            f"The key does not open {self.path}. Check the key: it may have been changed. If it is "
            "the right one, the file is not a store, or its first page is damaged."
        )

    def literal(self, key: Key) -> str:
        """As SQLCipher takes a raw key, with the file's salt."""
        salt = self._salt or b""
        return f"\"x'{key.for_salt(salt).hex()}{salt.hex()}'\""

    def unlocked(self, *, is_immutable: bool = False) -> Any:
        """A connection that has the key, and has read nothing yet."""
        database = driver_for(self.key).connect(
            Path(self.path).as_uri() + ("?immutable=1" if is_immutable else "?mode=rw"),
            uri=True,
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        database.text_factory = bytes
        if self.key is not None:
            database.execute("PRAGMA cipher_log_level = NONE")  # or a wrong key is told to stderr
            database.execute(f"PRAGMA key = {self.literal(self.key)}").fetchall()
        return database

    def connect(self, *, is_immutable: bool = False) -> Any:
        self.check_in_place()
        database = self.unlocked(is_immutable=is_immutable)
        try:
            patiently(self.prepare, database)
        except BaseException:
            database.close()
            raise
        return database

    def prepare(self, database: Any) -> None:
        def ask(statement: str) -> list[Any]:
            return [row[0] for row in database.execute(statement).fetchall()]

        for setting in _SETTINGS:
            ask(f"PRAGMA {setting}")
        if ask("PRAGMA application_id") != [int.from_bytes(_APPLICATION_ID)]:
            raise _foreign(self.path)
        if (version := ask("PRAGMA user_version")[0]) != FORMAT_VERSION:
            raise FormatError(
                f"The store at {self.path} has format {version}, and this release reads format "
                f"{FORMAT_VERSION}. Upgrade agent-eventstore."
            )
        schema = ask(f"SELECT sql FROM sqlite_master WHERE tbl_name IN {TABLES} AND sql NOT NULL")
        if set(schema) != {statement.encode() for statement in _SCHEMA}:
            raise CorruptionError(f"the tables of {self.path} have been altered")

    def is_in_place(self) -> bool:
        return is_same_file(self._status, self.path)

    def check_in_place(self) -> None:
        if not self.is_in_place():
            raise StorageError(f"{self.path} was moved or deleted while open. Open it again.")

    def is_writable(self) -> bool:
        return all(os.access(it, os.W_OK) for it in (self.path, os.path.dirname(self.path)))

    def state_at_rest(self) -> tuple[int, int] | None:
        """Its size and time; ``None`` if it has a WAL, as it does while anyone has it open."""
        status = os.stat(self.path)
        return None if os.path.exists(self.wal_path) else (status.st_size, status.st_mtime_ns)


def is_same_file(status: os.stat_result, path: str) -> bool:
    try:
        return os.path.samestat(status, os.stat(path))
    except FileNotFoundError:
        return False


def sync_folders(path: str) -> None:
    """Make the whole way to a file durable."""
    while not os.path.ismount(path):
        path = os.path.dirname(path)
        with contextlib.suppress(PermissionError):  # then it is no folder of ours
            sync(path)


def _foreign(path: str) -> FormatError:
    return FormatError(
        f"{path} is another program's SQLite file. Choose another path; `eventstore import` can "
        "then move its threads or memories in."
    )
