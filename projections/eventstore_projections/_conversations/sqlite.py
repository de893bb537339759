"""Importing the OpenAI Agents SDK's SQLiteSession files, whatever their tables are called.

An item that came from a file has its row's id and time. So a later import can tell the same
conversation, which it follows, from another of that id and from one that has gone on in the store.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from typing import Any

from eventstore import Event, InvalidInputError, NewEvent, Store
from eventstore.toolkit import is_identical
from eventstore_projections._conversations.conversation import (
    ADDED,
    POPPED,
    Conversation,
    conversation_stream,
)
from eventstore_projections._kit.attribution import attributed
from eventstore_projections._kit.sqlite_file import (
    SkippedRow,
    SqliteFile,
    SqliteImport,
    quoted,
    shown,
)

_MESSAGES = {"id", "session_id", "message_data", "created_at"}
_SESSIONS = {"session_id", "created_at", "updated_at"}
_BRANCHES, _OF_BRANCHES = "message_structure", {"message_id", "branch_id", "sequence_number"}
_ROW = "imported"


class SessionTables:
    def __init__(self, file: SqliteFile) -> None:
        self._file = file
        self._tables = [name for name, columns in file.tables.items() if columns >= _MESSAGES]
        self._has_branches = file.tables.get(_BRANCHES, set()) >= {"session_id", *_OF_BRANCHES}
        self._off_main = Counter[str]()
        lists = [name for name, columns in file.tables.items() if columns == _SESSIONS]
        self.names = self._tables and self._tables + lists + [_BRANCHES] * self._has_branches

    def parts(self) -> Iterator[tuple[str, Any]]:
        for table in self._tables:
            query = f"SELECT session_id FROM {quoted(table)} GROUP BY session_id ORDER BY min(id)"
            yield from ((table, id) for (id,) in self._file.execute(query).fetchall())

    def left_out(self) -> Iterator[str]:
        for name, count in (+self._off_main).items():
            yield f"the items of {name} that are not on its main branch ({count:,})"

    def add(self, store: Store, part: tuple[str, Any], report: SqliteImport) -> None:
        table, id = part
        name = f"conversation {shown(id)}"
        try:
            stream = conversation_stream(id)
        except InvalidInputError as error:
            return report.problems.append(SkippedRow("", "", str(error), name))
        events = []
        for row, content, created_at in self._rows(table, id, name):
            try:
                if (item := json.loads(content)) is None:
                    raise ValueError("it is null")
                meta = attributed(store, imported=row, created_at=created_at)
                events.append(NewEvent(stream, ADDED, item, meta=meta))
            except (TypeError, ValueError, RecursionError) as error:
                cause = f"its row {shown(row)} cannot be read ({error!s:.200})"
                report.problems.append(SkippedRow("", "", cause, name))
        outcome = store.atomically(partial(_follow, store, stream, events)) if events else 0
        if isinstance(outcome, str):
            return report.problems.append(SkippedRow("", "", outcome, name))
        report.conversations += outcome > 0
        report.items += outcome
        report.already_there += len(events) - outcome
        return None

    def _rows(self, table: str, id: str, name: str) -> list[Any]:
        """AdvancedSQLiteSession keeps all of its branches in the one table."""
        query = f"SELECT id, message_data, created_at FROM {quoted(table)} WHERE session_id = ?"
        rows = self._file.execute(f"{query} ORDER BY id", [id]).fetchall()
        if not self._has_branches:
            return rows
        query = f"SELECT message_id, branch_id FROM {_BRANCHES} WHERE session_id = ?"
        branches = self._file.execute(query, [id]).fetchall()
        others = {row for row, _ in branches} - {
            row for row, branch in branches if branch == "main"
        }
        kept = [row for row in rows if row[0] not in others]
        self._off_main[name] += len(rows) - len(kept)
        return kept


def _follow(store: Store, stream: str, wanted: list[NewEvent]) -> int | str:
    """Returns how many items were added, or why none could be."""
    history = [*store.read(stream)]
    imported = {e.meta[_ROW]: e for e in history if e.type == ADDED and _ROW in e.meta}
    known = [_is_same(imported.get(new.meta.get(_ROW)), new) for new in wanted]
    if history and not any(known):
        return "the store has another conversation with this id"
    if any(_ROW not in event.meta for event in history):
        return 0 if all(known) else "it has new items, but the store's has gone on without them"
    current = [*Conversation(store, stream).newest_first()][::-1]
    same = sum(takewhile(bool, map(_is_same, current, wanted)))
    meta = attributed(store, imported=True)
    pops = [NewEvent(stream, POPPED, event.offset, meta=meta) for event in current[same:][::-1]]
    store.append_many([*pops, *wanted[same:]], data=False)
    return len(wanted) - same


def _is_same(old: Event | None, new: NewEvent) -> bool:
    if old is None or any(old.meta.get(n) != new.meta.get(n) for n in (_ROW, "created_at")):
        return False
    return is_identical(old.data, new.data)
