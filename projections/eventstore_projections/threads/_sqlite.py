"""Importing a SQLite file: whichever of threads, memories and conversations it holds."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from eventstore import FormatError, Store
from eventstore_projections._conversations.sqlite import SessionTables
from eventstore_projections._kit.arguments import check_store
from eventstore_projections._kit.sqlite_file import (
    SkippedRow,
    SqliteFile,
    SqliteImport,
    open_sqlite,
    quoted,
)
from eventstore_projections._memories.sqlite import StoreTable
from eventstore_projections.threads._sqlite_threads import SaverTables

__all__ = ["SkippedRow", "SqliteImport", "check_sqlite", "import_sqlite"]


class _Tables(Protocol):
    """Those of one library."""

    names: list[str]
    """The tables that it accounts for; none if the file is not that library's."""

    def parts(self) -> Iterable[Any]:
        """What is imported at a time, such as a thread."""

    def add(self, store: Store, part: Any, report: SqliteImport) -> None: ...

    def left_out(self) -> Iterable[str]:
        """Asked when all parts have been added."""


def import_sqlite(
    store: Store,
    path: str | os.PathLike[str],
    *,
    progress: Callable[[int, int], object] | None = None,
) -> SqliteImport:
    """Add what the store lacks of a file of SqliteSaver, SqliteStore or the Agents SDK's sessions.

    The file is only read, and none of those libraries is needed.
    """
    check_store(store)
    report = SqliteImport()
    with open_sqlite(path) as file:
        known = _known(file, path)
        parts = [(tables, part) for tables in known for part in tables.parts()]
        for done, (tables, part) in enumerate(parts, 1):
            tables.add(store, part, report)
            if progress is not None:
                progress(done, len(parts))
        report.left_out = [text for tables in known for text in tables.left_out()]
        for name in sorted({*file.tables}.difference(*(tables.names for tables in known))):
            if count := file.count(name):
                report.left_out.append(
                    f"the table {name!r:.200}, of {count:,} row{'s' * (count > 1)}"
                )
    return report


def check_sqlite(path: str | os.PathLike[str]) -> None:
    """Raise if ``import_sqlite`` would refuse the file. It reads every row, and decodes none."""
    with open_sqlite(path) as file:
        for tables in _known(file, path):
            deque(tables.parts(), maxlen=0)
            for name in {*tables.names} & {*file.tables}:
                deque(file.execute(f"SELECT * FROM {quoted(name)}"), maxlen=0)
        deque(map(file.count, file.tables), maxlen=0)


def _known(file: SqliteFile, path: object) -> list[_Tables]:
    every: list[_Tables] = [SaverTables(file, path), StoreTable(file), SessionTables(file)]
    if not (known := [tables for tables in every if tables.names]):
        raise FormatError(
            f"{path} has no table of checkpoints, memories or messages: it is not SqliteSaver's, "
            "SqliteStore's or SQLiteSession's."
        )
    return known
