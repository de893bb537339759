"""Reading another program's SQLite file, which is never written to."""

from __future__ import annotations

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec

from eventstore import FormatError, InvalidInputError

_COPY_ATTEMPTS = 3
_JOURNALS = ("-wal", "-journal")


class SkippedRow(msgspec.Struct, frozen=True):
    """A row that an import left out, and why."""

    thread_id: str
    checkpoint_id: str
    cause: str
    item: str = ""
    """If it is no thread's, and the ids are empty: which memory or conversation it is."""

    def __str__(self) -> str:
        thread = f"thread {self.thread_id!r:.200}, checkpoint {self.checkpoint_id:.100}"
        return f"{self.item or thread}: {self.cause}"


class SqliteImport(msgspec.Struct):
    """What an import added. ``problems`` are the rows that it could not take."""

    threads: int = 0
    checkpoints: int = 0
    writes: int = 0
    already_there: int = 0
    """Checkpoints, memories and conversations' items that an earlier import brought."""
    problems: list[SkippedRow] = []
    memories: int = 0
    conversations: int = 0
    items: int = 0
    """Of the conversations."""
    left_out: list[str] = []
    """In words, what else the file holds that the store has no place for."""


class SqliteFile:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.execute = database.execute
        # Neither views, which may never end, nor virtual tables, which need their extension.
        listed = "SELECT name FROM sqlite_master WHERE lower(type) = 'table' AND rootpage > 0"
        self.tables = {
            name.lower(): {
                row[1].lower() for row in self.execute(f"PRAGMA table_info({quoted(name)})")
            }
            for (name,) in self.execute(listed).fetchall()
            if isinstance(name, str) and not name.startswith("sqlite_")
        }
        """Each table's columns."""

    def count(self, table: str) -> int:
        return int(self.execute(f"SELECT count(*) FROM {quoted(table)}").fetchone()[0])


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def shown(name: Any) -> str:
    return f"{name!r:.200}"


@contextmanager
def open_sqlite(path: str | os.PathLike[str]) -> Iterator[SqliteFile]:
    try:
        with _opened(Path(path)) as database:
            yield SqliteFile(database)
    except (sqlite3.Error, UnicodeError) as error:
        raise FormatError(
            f"{path} cannot be read as a SQLite file ({error}). Import an undamaged copy."
        ) from error


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    """Even a read-only connection writes beside a file that has a journal, so that is copied."""
    if not path.is_file():
        raise InvalidInputError(f"There is no file {path}.")
    path = path.resolve()
    with tempfile.TemporaryDirectory(prefix="eventstore-import-") as folder:
        if len(_files(path)) == 1:
            uri = f"{path.as_uri()}?mode=ro&immutable=1"
        else:
            uri = _copy(path, Path(folder)).as_uri()
        with closing(sqlite3.connect(uri, uri=True)) as database:
            database.text_factory = lambda text: text.decode("utf-8", "surrogateescape")
            yield database


def _files(path: Path) -> dict[str, tuple[int, int]]:
    """The size and time of the file and of its journals, by suffix."""
    files = {suffix: Path(f"{path}{suffix}") for suffix in ("", *_JOURNALS)}
    stats = {suffix: file.stat() for suffix, file in files.items() if file.exists()}
    return {suffix: (stat.st_size, stat.st_mtime_ns) for suffix, stat in stats.items()}


def _copy(path: Path, folder: Path) -> Path:
    for attempt in range(_COPY_ATTEMPTS):
        copy, before = folder / f"{attempt}.db", _files(path)
        for suffix in before:
            shutil.copyfile(f"{path}{suffix}", f"{copy}{suffix}")
        if _files(path) == before:
            return copy
    raise InvalidInputError(f"{path} is being written. Stop that program, and import it again.")
