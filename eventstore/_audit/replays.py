"""Comparing what a projection has stored with a replay of the events that remain."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from eventstore._audit import walk
from eventstore._audit.bookkeeping import Fault
from eventstore._derived import folds, indexes
from eventstore._derived.definition import Definition
from eventstore._format import rows
from eventstore._format.compression import decompress
from eventstore._format.values import MAX_VALUE_BYTES, encode
from eventstore._log.log import Log
from eventstore._log.tables import batches
from eventstore.backends import ROWS, Item, Reader


def first_fault(log: Log, definition: Definition) -> Fault | None:
    check = _check_fold if definition.description.kind == "fold" else _check_index
    return check(log, definition)


def _check_fold(log: Log, definition: Definition) -> Fault | None:
    state, done = folds.start(definition, 0, None), 0
    for key, snapshot in _rows_of(log, rows.SNAPSHOT, definition):
        offset = int.from_bytes(key[-8:])
        state, _ = folds.replay(log, definition, state, done, offset)
        done = offset
        if not _holds(definition, offset, rows.check_crc(key, snapshot), state):
            name = definition.description.name
            problem = f"the snapshot of {name!r} at offset {offset} differs from a replay"
            return Fault(offset, problem, key)
    return None


def _holds(definition: Definition, offset: int, snapshot: bytes, state: Any) -> bool:
    try:
        if encode(definition.code.dump(state)) == decompress(snapshot, MAX_VALUE_BYTES):
            return True
    except Exception as error:
        raise definition.failure(offset, error) from error
    # A dump may list a set in another order in another process.
    loaded = folds.start(definition, offset, snapshot)
    return folds.is_same(loaded, state) and bool(loaded == state)


def _check_index(log: Log, definition: Definition) -> Fault | None:
    done = log.read(lambda txn: indexes.progress(txn, definition.id))
    expected = 0
    for span in walk.spans(0, done):
        count, wrong = log.read(partial(_compare, log, definition, span))
        if wrong:
            return _index_fault(definition, "differs from a replay at", wrong[0])
        expected += count
    spaces = rows.BACK_REFERENCE, rows.INDEX_ROW
    keys = (key for space in spaces for key, _ in _rows_of(log, space, definition))
    if sum(int.from_bytes(key[-8:]) <= done for key in keys) == expected:
        return None
    keys = (key for space in spaces for key, _ in _rows_of(log, space, definition))
    for page in batches(key for key in keys if int.from_bytes(key[-8:]) <= done):
        offsets = sorted({int.from_bytes(key[-8:]) for key in page} - {0})
        events = log.at_offsets(offsets, definition.code.needs_data, definition.filter)
        if stray := set(page).difference(dict(indexes.stored_rows(definition, events))):
            return _index_fault(definition, "has a stray row for", min(stray))
    return None  # rows were removed meanwhile


def _compare(log: Log, definition: Definition, span: range, txn: Reader) -> tuple[int, list[bytes]]:
    """How many rows the events should have, and the keys of those that are not so."""
    events = indexes.tail(log, definition, span.start - 1, span[-1])
    wanted = [rows.add_crc(*item) for item in indexes.stored_rows(definition, events)]
    found = zip(wanted, txn.get_many(ROWS, [key for key, _ in wanted]), strict=True)
    return len(wanted), [key for (key, stored_row), stored in found if stored != stored_row]


def _rows_of(log: Log, space: bytes, definition: Definition) -> Iterator[Item]:
    return walk.items(log, ROWS, space + definition.id, rows.past(space + definition.id))


def _index_fault(definition: Definition, what: str, key: bytes) -> Fault:
    offset = int.from_bytes(key[-8:])
    return Fault(offset, f"the index {definition.description.name!r} {what} offset {offset}", key)
