"""Keeping and querying indexes.

An index's stored rows are whole up to its *progress*. A writer that knows the index brings it to
the head in the same commit as its events; a reader works out the rest in memory. For each event, a
back reference lists its rows, so that any process can remove them.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from eventstore._derived.definition import ID_BYTES, Definition
from eventstore._errors import CorruptionError, ProjectionError
from eventstore._event import Event
from eventstore._format import rows
from eventstore._format.index_keys import KeyRange, encode_key
from eventstore._format.values import decode, encode, pack
from eventstore._log import tables
from eventstore._log.log import Log
from eventstore._projection import IndexRow
from eventstore.backends import ROWS, Item, Reader, Writer

_CATCH_UP_OFFSETS = 10_000  # per commit, so that other writers get their turn
_TAIL_WORTH_STORING = 1000
_IDLE_OFFSETS = 64  # progress past events that an index ignores is noted only this often
_END_OF_KEY = b"\x00"  # below every part, so that a key sorts before the longer ones
_PREFIX_BYTES = 1 + ID_BYTES


def progress(txn: Reader, index_id: bytes) -> int:
    return int.from_bytes(tables.get_row(txn, rows.PROGRESS + index_id) or b"")


def _back_key(index_id: bytes, offset: int) -> bytes:
    return rows.BACK_REFERENCE + index_id + offset.to_bytes(8)


def rows_of(definition: Definition, event: Event) -> list[Item]:
    """An event's rows as they are stored. Of two with one key, the later stays."""
    prefix = rows.INDEX_ROW + definition.id
    suffix = _END_OF_KEY + event.offset.to_bytes(8)
    try:
        pairs = definition.code.rows(definition.types.to_typed(event))
        found = {prefix + encode_key(key) + suffix: encode([*key, value]) for key, value in pairs}
    except Exception as error:
        raise definition.failure(event.offset, error) from error
    return list(found.items())


def stored_rows(definition: Definition, events: Iterable[Event]) -> list[Item]:
    """The rows of some events, with their back references."""
    items: list[Item] = []
    for event in events:
        if found := rows_of(definition, event):
            middles = [key[_PREFIX_BYTES:-8] for key, _ in found]
            items += [*found, (_back_key(definition.id, event.offset), pack(middles))]
    return items


def tail(log: Log, definition: Definition, after: int, until: int) -> Iterator[Event]:
    return log.events(definition.filter, after, until, with_data=definition.code.needs_data)


def advance(
    log: Log, txn: Writer, definition: Definition, until: int, head: int, fresh: list[Item]
) -> None:
    """Bring an index to ``head``: by the log up to ``until``, and by ``fresh`` rows from there."""
    if not fresh and until != head and until // _IDLE_OFFSETS == head // _IDLE_OFFSETS:
        return
    done = progress(txn, definition.id)
    items = stored_rows(definition, tail(log, definition, done, until)) if done < until else []
    if not done:
        items.append(definition.row())
    tables.put_rows(txn, [*items, *fresh, (rows.PROGRESS + definition.id, head.to_bytes(8))])


class IndexWriter:
    """Keeps an index up to date in the commits of a ``LogWriter``."""

    def __init__(self, log: Log, definition: Definition) -> None:
        self._log = log
        self.definition = definition
        self.needs_data: bool = definition.code.needs_data

    def rows_for(self, events: list[Event]) -> list[Item]:
        wanted = [event for event in events if self.definition.filter.has(event.stream, event.type)]
        if not self.needs_data:
            wanted = [replace(event, data=None) for event in wanted]
        return stored_rows(self.definition, wanted)

    def advance(self, txn: Writer, after: int, head: int, fresh: list[Item]) -> None:
        # An event of another writer's that the index cannot take leaves the index behind.
        with suppress(ProjectionError):
            advance(self._log, txn, self.definition, after, head, fresh)


def catch_up(log: Log, definition: Definition) -> None:
    """Store the rows of a long tail."""

    def step(txn: Writer) -> None:
        until = min(progress(txn, definition.id) + _CATCH_UP_OFFSETS, log.head())
        advance(log, txn, definition, until, until, [])

    head = log.head()
    while head - log.read(lambda txn: progress(txn, definition.id)) > _TAIL_WORTH_STORING:
        log.write(step)


def keys_listed(back_key: bytes, value: bytes) -> list[bytes]:
    """The keys of the rows that a back reference names."""
    prefix = rows.INDEX_ROW + back_key[1:_PREFIX_BYTES]
    try:
        return [prefix + middle + back_key[-8:] for middle in decode(value)]
    except TypeError as error:
        raise CorruptionError("an index's back reference cannot be decoded") from error


def remove_rows(txn: Writer, index_id: bytes, offsets: Sequence[int]) -> None:
    back_keys = [_back_key(index_id, offset) for offset in offsets]
    doomed = []
    for back_key, middles in zip(back_keys, tables.get_rows(txn, back_keys), strict=True):
        if middles is not None:
            doomed.append(back_key)
            doomed += keys_listed(back_key, middles)
    txn.delete(ROWS, doomed)


def query(
    log: Log, definition: Definition, wanted: KeyRange, until: int, reverse: bool
) -> Iterator[IndexRow]:
    low, high = (rows.INDEX_ROW + definition.id + bound for bound in (wanted.low, wanted.high))
    done = min(log.read(lambda txn: progress(txn, definition.id)), until)
    recent = [
        item
        for event in tail(log, definition, done, until)
        for item in rows_of(definition, event)
        if low <= item[0] < high
    ]
    recent.sort(reverse=reverse)
    found = tables.scan_rows(log, low, high, reverse) if done else ()
    kept = (item for item in found if int.from_bytes(item[0][-8:]) <= done)
    for key, value in heapq.merge(kept, recent, reverse=reverse):
        fields = decode(value)
        if type(fields) is not list or not fields:
            raise CorruptionError("an index's row cannot be decoded")
        if wanted.has(parts := tuple(fields[:-1])):
            yield IndexRow(parts, fields[-1], int.from_bytes(key[-8:]))
