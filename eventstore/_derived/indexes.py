"""Keeping and querying indexes.

An index's stored rows are whole up to its *progress*. A writer that has registered the index
brings it to the head in the same commit as its events. A reader works out the rest, the *tail*, in
memory, and stores that once it is long. For each event, a back reference lists its rows, so that
any process can remove them.
"""

from __future__ import annotations

import heapq
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from operator import call
from typing import NamedTuple

from eventstore._cache import CacheSection
from eventstore._derived.definition import ID_BYTES, Definition
from eventstore._errors import CorruptionError, ProjectionError, StorageError
from eventstore._event import Event
from eventstore._format import rows
from eventstore._format.index_keys import KeyRange, encode_key
from eventstore._format.values import decode, encode, pack
from eventstore._log import tables
from eventstore._log.log import Log
from eventstore._log.marks import Mark, removed_since
from eventstore._projection import IndexRow
from eventstore.backends import ROWS, Item, Reader, Writer

_CATCH_UP_OFFSETS = 10_000  # per commit, so that other writers get their turn
_TAIL_WORTH_STORING = 1000
_IDLE_OFFSETS = 64  # progress past events that an index ignores is noted only this often
_END_OF_KEY = b"\x00"  # below every part, so that a key sorts before the longer ones
_ROW_BYTES = 200  # what Python spends on a row beyond its content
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
    if not (done or fresh or _has_begun(log, definition)):
        return
    items = stored_rows(definition, tail(log, definition, done, until)) if done < until else []
    if not done:
        items.append(definition.row())
    tables.put_rows(txn, [*items, *fresh, (rows.PROGRESS + definition.id, head.to_bytes(8))])


def _has_begun(log: Log, definition: Definition) -> bool:
    """Until one of its streams is there, its description could bring back an erased name."""
    return bool(definition.filter.prefixes) or any(map(log.last_entry, definition.filter.streams))


class IndexWriter:
    """Keeps an index up to date in the commits of a ``LogWriter``."""

    def __init__(self, log: Log, definition: Definition) -> None:
        self._log = log
        self.definition = definition
        self.needs_data: bool = definition.code.needs_data

    def wants(self, event: Event) -> bool:
        return self.definition.filter.has(event.stream, event.type)

    def rows_for(self, events: list[Event]) -> list[Item]:
        return stored_rows(self.definition, events)

    def advance(self, txn: Writer, after: int, head: int, fresh: list[Item]) -> None:
        # An event of another writer's that the index cannot take leaves the index behind.
        with suppress(ProjectionError):
            advance(self._log, txn, self.definition, after, head, fresh)


def catch_up(log: Log, definition: Definition) -> None:
    """Store the rows of a long tail. The index's code runs before the write lock is taken."""

    def put(head: Mark, done: int, until: int, items: list[Item], txn: Writer) -> None:
        offsets = sorted({int.from_bytes(key[-8:]) for key, _ in items})
        is_current = head.is_in(log) and not removed_since(log, offsets, head.offset)
        if is_current and progress(txn, definition.id) == done:
            reached = rows.PROGRESS + definition.id, until.to_bytes(8)
            tables.put_rows(txn, [definition.row(), *items, reached])

    def state() -> tuple[Mark, int]:
        return log.read(lambda txn: (Mark.of_head(log), progress(txn, definition.id)))

    def store_all() -> None:
        """It leaves no tail for each process to work out."""
        with suppress(StorageError):  # a full disk need not stop a reader
            while True:
                head, done = state()
                if (until := min(done + _CATCH_UP_OFFSETS, goal.offset, head.offset)) <= done:
                    return
                items = stored_rows(definition, tail(log, definition, done, until))
                definition.arguments.note_changes()
                log.write_derived(partial(put, head, done, until, items))

    goal, done = state()
    if goal.offset - done > _TAIL_WORTH_STORING and (done or _has_begun(log, definition)):
        log.backend.write_if_possible(definition.id, store_all)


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


class Tail(NamedTuple):
    """An index's rows past its stored progress, as a reader has worked them out."""

    after: int
    until: Mark
    items: list[Item]
    """In order of key."""
    offsets: list[int]


def _recent_rows(
    log: Log, tails: CacheSection[Tail], definition: Definition, done: int, until: int
) -> list[Item]:
    """So that a query costs what was appended since the last, and not the whole tail."""
    known = tails.get(definition.id)
    head, is_same_log = Mark.of_head_after(log, None if known is None else known.until)
    if (
        known is None
        or known.after != done
        or not is_same_log
        or (known.until != head and removed_since(log, known.offsets, known.until.offset))
    ):
        known = Tail(done, Mark(done, b""), [], [])
    if until <= known.until.offset:
        return known.items
    events = tail(log, definition, known.until.offset, until)
    fresh = [item for event in events for item in rows_of(definition, event)]
    definition.arguments.note_changes()
    items = sorted(known.items + fresh) if fresh else known.items
    if until == head.offset:
        offsets = known.offsets + [int.from_bytes(key[-8:]) for key, _ in fresh]
        size_bytes = len(items) * (_ROW_BYTES + sum(map(len, items[0]))) if items else 0
        tails.put(definition.id, Tail(done, head, items, offsets), size_bytes)
    return items


class RowReader:
    """An index's rows up to an offset, both the stored ones and the tail's.

    A rebuild drops the stored rows, perhaps between two pages. So each page is read together with
    the progress, and if that has gone back, the tail is worked out from there.
    """

    def __init__(
        self, log: Log, tails: CacheSection[Tail], definition: Definition, until: int
    ) -> None:
        self._log, self._tails, self._definition, self._until = log, tails, definition, until
        self._done = until
        self._recent: list[Item] = []

    def scan(
        self, low: bytes, high: bytes, reverse: bool = False, size: int = tables.FIRST_PAGE
    ) -> Iterator[Item]:
        while low < high:
            done, page = self._log.read(partial(self._page, low, high, size, reverse))
            if done < self._done:
                recent = _recent_rows(self._log, self._tails, self._definition, done, self._until)
                self._done, self._recent = done, recent
            places = range(*(bisect_left(self._recent, (it, b"")) for it in (page.low, page.high)))
            newer = map(self._recent.__getitem__, places[::-1] if reverse else places)
            stored = _up_to(self._done, tables.checked_rows([page]))
            yield from heapq.merge(stored, _up_to(self._until, newer), reverse=reverse)
            low, high = (low, page.low) if reverse else (page.high, high)
            size = min(4 * size, tables.LARGEST_PAGE)

    def _page(
        self, low: bytes, high: bytes, size: int, reverse: bool, txn: Reader
    ) -> tuple[int, tables.Page]:
        done = partial(progress, txn, self._definition.id)
        page = partial(tables.first_page, ROWS, low, high, size, reverse, txn)
        reads: list[Callable[[], object]] = [done, page]
        self._log.read_ahead(call, reads)
        return done(), page()


def query(
    log: Log,
    tails: CacheSection[Tail],
    definition: Definition,
    wanted: KeyRange,
    until: int,
    reverse: bool,
) -> Iterator[IndexRow]:
    low, high = (rows.INDEX_ROW + definition.id + bound for bound in (wanted.low, wanted.high))
    items = RowReader(log, tails, definition, until).scan(low, high, reverse)
    yield from wanted.in_order(_decoded(items, wanted), reverse)


def _decoded(items: Iterable[Item], wanted: KeyRange) -> Iterator[IndexRow]:
    for key, value in items:
        fields = decode(value)
        if type(fields) is not list or not fields:
            raise CorruptionError("an index's row cannot be decoded")
        if wanted.has(parts := tuple(fields[:-1])):
            yield IndexRow(parts, fields[-1], int.from_bytes(key[-8:]))


def _up_to(offset: int, items: Iterable[Item]) -> Iterator[Item]:
    return (item for item in items if int.from_bytes(item[0][-8:]) <= offset)
