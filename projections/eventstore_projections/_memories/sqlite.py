"""Importing the items of LangGraph's SqliteStore.

A put that came from a file is marked, so that a later import knows whose the item is by now. It
follows the file until the store's own program writes it, and from then on stays as that left it.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from eventstore import Event, InvalidInputError, Store
from eventstore.toolkit import is_identical, parse_time, to_seconds
from eventstore_projections._kit.arguments import as_stored
from eventstore_projections._kit.sqlite_file import SkippedRow, SqliteFile, SqliteImport, shown
from eventstore_projections._memories import items

_TABLE, _VECTORS = "store", "store_vectors"
_REQUIRED = ("prefix", "key", "value", "created_at", "updated_at")
_OF_TTLS = ("expires_at", "ttl_minutes")  # older files lack them
_ROWS_PER_COMMIT = 500
_IMPORTED = "imported"


class _Row(NamedTuple):
    name: str
    stream: str
    value: dict[str, Any]
    meta: dict[str, Any]


class StoreTable:
    def __init__(self, file: SqliteFile) -> None:
        self._file = file
        present = file.tables.get(_TABLE, set())
        self._columns = ", ".join(n if n in present else "NULL" for n in (*_REQUIRED, *_OF_TTLS))
        self._expired = 0
        own = [_TABLE, _VECTORS, "store_migrations", "vector_migrations"]
        self.names = own if present.issuperset(_REQUIRED) else []

    def parts(self) -> Iterator[list[int]]:
        found = self._file.execute(f"SELECT rowid FROM {_TABLE} ORDER BY created_at, rowid")
        while page := found.fetchmany(_ROWS_PER_COMMIT):
            yield [rowid for (rowid,) in page]

    def left_out(self) -> Iterator[str]:
        if self._expired:
            yield f"the memories that are past their TTL ({self._expired:,})"
        if _VECTORS in self._file.tables and (count := self._file.count(_VECTORS)):
            yield f"the memories' vectors ({count:,}), which reindex() makes anew"

    def add(self, store: Store, part: list[int], report: SqliteImport) -> None:
        rows, now = {}, store.now()
        query = f"SELECT {self._columns} FROM {_TABLE} WHERE rowid = ?"
        for rowid in part:
            prefix, key, *rest = self._file.execute(query, [rowid]).fetchone()
            name = f"memory {shown(key)} in {shown(prefix)}"
            try:
                row = _to_row(name, now, prefix, key, *rest)
            except (TypeError, ValueError, RecursionError) as error:
                report.problems.append(
                    SkippedRow("", "", f"it cannot be read ({error!s:.200})", name)
                )
                continue
            if row.meta["expires_at"] is not None and row.meta["expires_at"] <= now:
                self._expired += 1
            else:
                rows[row.stream] = row
        added, refused = store.atomically(partial(_put, store, rows))
        report.memories += added
        report.already_there += len(rows) - added - len(refused)
        cause = "the store has written or deleted it by itself"
        report.problems += [SkippedRow("", "", cause, row.name) for row in refused]


def _to_row(
    name: str, now: datetime, prefix: Any, key: Any, content: Any, *times_and_ttl: Any
) -> _Row:
    *times, minutes = times_and_ttl
    created_at, updated_at, expires_at = (None if t is None else parse_time(t) for t in times)
    if not isinstance(prefix, str) or not all(labels := prefix.split(".")) or "\0" in prefix:
        raise InvalidInputError("its namespace is not one that LangGraph allows")
    if not isinstance(value := json.loads(content), dict):
        raise InvalidInputError("its value is not a JSON object")
    meta = {
        "created_at": created_at or now,
        "updated_at": updated_at or now,
        "expires_at": expires_at,
        "ttl_seconds": expires_at and minutes and to_seconds(60 * float(minutes), "its TTL"),
        _IMPORTED: True,
    }
    return _Row(name, items.stream_of(tuple(labels), key), as_stored(value), meta)


def _put(store: Store, rows: dict[str, _Row]) -> tuple[int, list[_Row]]:
    """Returns how many were put, and those that must not be."""
    commit, added, refused = items.Commit(store, rows, data=True), 0, []
    for stream, row in rows.items():
        last = commit.lasts.get(stream)
        if last is None or (_IMPORTED in last.meta and not _is_as_imported(last, row)):
            commit.put(stream, row.value, None, **row.meta)
            added += 1
        elif _IMPORTED not in last.meta:
            earlier = (e for e in store.read(stream, reverse=True) if _IMPORTED in e.meta)
            if not any(is_identical(e.data, row.value) for e in (last, next(earlier, last))):
                refused.append(row)
    commit.append()
    return added, refused


def _is_as_imported(last: Event, row: _Row) -> bool:
    """Reads in the store may have put its deadline later than the file's."""
    ours, theirs = last.meta.get("expires_at"), row.meta["expires_at"]
    lasts_as_long = ours >= theirs if ours and theirs else ours == theirs
    return lasts_as_long and is_identical(last.data, row.value)
