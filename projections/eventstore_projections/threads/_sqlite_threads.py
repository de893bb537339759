"""Importing the tables of LangGraph's SqliteSaver, of every layout.

A row is cut into channels and list elements without being turned into objects: the bytes stay as
the serializer wrote them, so nothing that they name is imported or called, and nothing is lost.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import msgspec

from eventstore import FormatError, InvalidInputError, NewEvent, Store
from eventstore_projections._kit.attribution import attributed
from eventstore_projections._kit.sqlite_file import SkippedRow, SqliteFile, SqliteImport
from eventstore_projections.threads import _events as events
from eventstore_projections.threads._batches import append_in_batches
from eventstore_projections.threads._events import Write
from eventstore_projections.threads._index import Key, ThreadIndex
from eventstore_projections.threads._plain import DECODING_FAILURES
from eventstore_projections.threads._sqlite_rows import to_saved, to_value

_GONE_ON = "the store's thread has gone on without it"
_OLDER_NAMES = {"checkpoint_id": "thread_ts", "parent_checkpoint_id": "parent_ts"}
_DEFAULTS = {"checkpoint_ns": "''", "task_path": "''", "type": "NULL", "metadata": "NULL"}
_NAMES = ("thread_id", "checkpoint_ns", "checkpoint_id")
_COLUMNS = {
    "checkpoints": (*_NAMES, "parent_checkpoint_id", "type", "checkpoint", "metadata"),
    "writes": (*_NAMES, "task_path", "task_id", "idx", "channel", "type", "value"),
}


class SaverTables:
    """The two tables, under the newest layout's column names."""

    def __init__(self, file: SqliteFile, path: object) -> None:
        self._file = file
        self.names = [*_COLUMNS] if "checkpoints" in file.tables else []
        self._selects = {table: self._select(table, path) for table in self.names}

    def _select(self, table: str, path: object) -> str | None:
        if not (present := self._file.tables.get(table)):
            return None
        columns = []
        for name in _COLUMNS[table]:
            found = next((n for n in (name, _OLDER_NAMES.get(name)) if n in present), None)
            if found is None and name not in _DEFAULTS:
                raise FormatError(f"{path} is not SqliteSaver's: {table} has no column {name}.")
            columns.append(f"{found or _DEFAULTS[name]} AS {name}")
        return f"(SELECT {', '.join(columns)} FROM {table})"

    def add(self, store: Store, part: Any, report: SqliteImport) -> None:
        _Thread(store, self, part, report).add()

    def left_out(self) -> list[str]:
        return []

    def parts(self) -> list[Any]:
        tables = [f"SELECT DISTINCT thread_id FROM {s}" for s in self._selects.values() if s]
        return [row[0] for row in self._file.execute(" UNION ".join(tables))]

    def keys(self, thread_id: Any) -> list[Key]:
        """Oldest first, in SqliteSaver's own order. Writes may be there without a checkpoint."""
        tables = [
            f"SELECT DISTINCT checkpoint_ns, checkpoint_id FROM {select} WHERE thread_id IS :thread"
            for select in self._selects.values()
            if select
        ]
        query = f"{' UNION '.join(tables)} ORDER BY checkpoint_id"
        return self._file.execute(query, {"thread": thread_id}).fetchall()

    def rows(self, table: str, thread_id: Any, key: Key) -> list[Any]:
        if (select := self._selects[table]) is None:
            return []
        where = " AND ".join(f"{name} IS ?" for name in _NAMES)
        found = self._file.execute(f"SELECT * FROM {select} WHERE {where}", (thread_id, *key))
        return [row[len(_NAMES) :] for row in found]


class _Thread:
    def __init__(
        self, store: Store, source: SaverTables, thread_id: Any, report: SqliteImport
    ) -> None:
        self._store = store
        self._source = source
        self._id = thread_id
        self._report = report
        self._has_diverged = False
        self._last_added: Key | None = None

    def _leave_out(self, checkpoint_id: object, cause: str) -> None:
        self._report.problems.append(SkippedRow(str(self._id), str(checkpoint_id), cause))

    def add(self) -> None:
        keys = self._source.keys(self._id)
        try:
            stream = events.stream_of(self._id)
        except InvalidInputError as error:
            return self._leave_out(keys[0][1], str(error))
        version = self._store.version(stream)
        index = ThreadIndex.read(self._store, stream)
        if index.entries:
            if {*index.entries, *index.imported}.isdisjoint(keys):
                return self._leave_out(keys[0][1], "the store has another thread with this id")
            self._has_diverged = next(reversed(index.entries)) not in {*keys, *index.imported}
        counts = self._report.checkpoints, self._report.writes
        append_in_batches(self._store, self._all_events(index, keys), version)
        self._report.threads += counts != (self._report.checkpoints, self._report.writes)
        return None

    def _all_events(self, index: ThreadIndex, keys: list[Key]) -> Iterator[NewEvent]:
        for key in keys:
            yield from self._events(index, key)
        if self._last_added:  # by which a later import knows the thread, however it is pruned
            namespace, id = self._last_added
            meta = attributed(self._store, ns=namespace or None, id=id)
            yield NewEvent(index.stream, events.IMPORTED, meta=meta)

    def _events(self, index: ThreadIndex, key: Key) -> Iterator[NewEvent]:
        namespace, id = key
        if not (isinstance(namespace, str) and isinstance(id, str)):
            return self._leave_out(id, "its id or namespace is not text")
        latest = index.find(namespace) or index.find("")
        if key in index.entries:
            self._report.already_there += 1
        elif index.gaps and index.imported and id <= index.imported[-1][1]:
            self._report.already_there += 1  # and retention has dropped it
            return None
        elif self._has_diverged or (latest is not None and id < latest.id):
            if self._source.rows("checkpoints", self._id, key):  # it would become the latest
                return self._leave_out(id, _GONE_ON)
        else:
            yield from self._checkpoint(index.stream, key)
        yield from self._writes(index, key)
        return None

    def _checkpoint(self, stream: str, key: Key) -> Iterator[NewEvent]:
        for row in self._source.rows("checkpoints", self._id, key):
            try:
                event = to_saved(*key, *row).to_event(self._store, stream)
            except (*DECODING_FAILURES, AttributeError) as error:
                self._leave_out(key[1], f"it cannot be read ({error!s:.200})")
            else:
                self._report.checkpoints += 1
                self._last_added = key
                yield event

    def _writes(self, index: ThreadIndex, key: Key) -> Iterator[NewEvent]:
        stored = events.deduplicate(self._store.events_at(index.writes.get(key, ())))
        known = {(write.task, write.idx) for write in stored}
        writes = []
        for path, task, idx, channel, type, content in self._source.rows("writes", self._id, key):
            try:
                fields = msgspec.convert(
                    (path or "", task, idx, channel), tuple[str, str, int, str]
                )
                write = Write(*fields, to_value(type, content))
            except DECODING_FAILURES as error:
                cause = f"task {task}'s write to {channel!r} cannot be read ({error!s:.200})"
                self._leave_out(key[1], cause)
                continue
            if (task, idx) not in known:
                writes.append(write)
        if writes and self._has_diverged:  # a DeltaChannel of the store's turns would take them in
            return self._leave_out(key[1], f"it has new writes, but {_GONE_ON}")
        for _, own in groupby(sorted(writes), lambda write: write[:2]):
            yield events.writes_event(self._store, index.stream, *key, [*own])
        self._report.writes += len(writes)
        return None
