"""Faults in the rows that the log keeps for itself. ``verify`` names them, ``rebuild`` mends them.

Each check takes one page and the transaction that it was read in, so that it is right however the
log changes between pages.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, groupby
from typing import NamedTuple

from eventstore._audit import walk
from eventstore._derived.definition import id_in
from eventstore._errors import CorruptionError
from eventstore._format import rows
from eventstore._format.names import from_bytes
from eventstore._format.records import Body, is_hole
from eventstore._format.values import pack
from eventstore._log import streams, tables
from eventstore._log.log import Log
from eventstore._log.streams import Entry
from eventstore._log.tables import batches, records_at
from eventstore._removal.explanations import erased
from eventstore.backends import ROWS, Item, Reader

DERIVED_SPACES = (rows.DERIVED, rows.PROGRESS, rows.SNAPSHOT, rows.INDEX_ROW, rows.BACK_REFERENCE)
_WHAT = {
    rows.STREAM_ENTRY: "the stream index",
    rows.STREAM_NAME: "the list of streams",
    rows.EVENT_ID: "the index of event ids",
}
_LONG_RUN = 8
_ENTRY_KEY_BYTES = 1 + rows.STREAM_ID_BYTES + 8


class Fault(NamedTuple):
    offset: int | None
    problem: str
    key: bytes
    """The row to mend; empty if the fault lies in the events themselves."""
    repair: bytes | None = None
    """The value, with its CRC, that the row should have; ``None`` if it should not be there."""


def missing_rows(txn: Reader, bodies: Sequence[Body]) -> Iterator[Fault]:
    """The rows that these events should have, and lack."""
    expected = walk.own_rows(bodies)
    found = txn.get_many(ROWS, list(expected))
    if found == [stored_row for stored_row, _ in expected.values()]:
        return
    for (key, (stored_row, offset)), stored in zip(expected.items(), found, strict=True):
        if stored != stored_row:
            verb = "lacks" if stored is None else "is wrong about"
            yield Fault(offset, f"{_WHAT[key[:1]]} {verb} offset {offset}", key, stored_row)


class Inspection:
    """A walk through all rows in order of key. It finds those that should not be there."""

    def __init__(self, log: Log, head: int, *, is_thorough: bool) -> None:
        self._log = log
        self._head = head
        self._is_thorough = is_thorough
        """Whether to look up each entry's event, rather than only count the entries."""
        self._last: tuple[bytes, Entry] = b"", Entry(0, 0)
        self._erasures: tuple[list[int], list[int]] | None = None
        self._checks: dict[bytes, Callable[[Reader, list[Item]], Iterator[Fault]]] = {
            **dict.fromkeys(DERIVED_SPACES, self._derived),
            rows.CONSUMER: self._consumers,
            rows.EVENT_ID: self._ids,
            rows.STREAM_NAME: self._names,
            rows.STREAM_ENTRY: self._entries,
            rows.REBUILT: lambda txn, page: iter(()),
        }
        self.entries = self.names = self.streams = 0

    def pages(self) -> Iterator[list[Fault]]:
        low = rows.FIRST_KEY
        while low < rows.UNFINISHED:
            state = self._last, self.entries, self.names, self.streams
            faults, low = self._log.read(partial(self._page, low, state))
            yield faults

    def _page(
        self, low: bytes, state: tuple[tuple[bytes, Entry], int, int, int], txn: Reader
    ) -> tuple[list[Fault], bytes]:
        self._last, self.entries, self.names, self.streams = state  # this may be a second attempt
        page, _, end = tables.first_page(ROWS, low, rows.UNFINISHED, tables.BULK_PAGE, False, txn)
        faults: list[Fault] = []
        for space, alike in groupby(page, lambda item: item[0][:1]):
            items = list(alike)
            if space == rows.STREAM_ENTRY:
                faults += self._entry_runs(txn, items)
            else:
                faults += self._checked(txn, space, items)
        return faults, end

    def _checked(self, txn: Reader, space: bytes, items: list[Item]) -> list[Fault]:
        faults, sound = [], []
        for key, stored_row in items:
            try:
                sound.append((key, rows.check_crc(key, stored_row)))
            except CorruptionError as error:
                faults.append(Fault(None, error.problem, key))
        return [*faults, *self._checks.get(space, _unknown)(txn, sound)] if sound else faults

    def _entry_runs(self, txn: Reader, items: list[Item]) -> list[Fault]:
        """A long run whose versions simply go on is only counted: its rows have been compared."""
        faults: list[Fault] = []
        start = done = 0
        while start < len(items) and not self._is_thorough:
            prefix = items[start][0][:-8]
            end = max(bisect_left(items, (rows.past(prefix),), start), start + 1)
            if end - start >= _LONG_RUN:
                faults += self._checked(txn, rows.STREAM_ENTRY, items[done : start + 1])
                done = end if self._counts_on(prefix, items[start + 1 : end]) else start + 1
            start = end
        return faults + self._checked(txn, rows.STREAM_ENTRY, items[done:])

    def _counts_on(self, prefix: bytes, run: list[Item]) -> bool:
        last_key, last = self._last
        versions = range(last.version + 1, last.version + 1 + len(run))
        key, offset = run[-1][0], int.from_bytes(run[-1][0][-8:])
        if not last_key[:-8] == prefix == key[:-8] or offset > self._head:
            return False
        if [stored_row[:-4] for _, stored_row in run] != list(map(pack, versions)):
            return False
        self.entries += len(run)
        self._last = key, Entry(offset, versions[-1])
        return True

    def _derived(self, txn: Reader, page: list[Item]) -> Iterator[Fault]:
        ids = list({id_in(key) for key, _ in page})
        found = txn.get_many(ROWS, [rows.DERIVED + id for id in ids])
        registered = {id for id, row in zip(ids, found, strict=True) if row is not None}
        head = self._log.head()
        for key, value in page:
            reflects = {rows.DERIVED: b"", rows.PROGRESS: value}.get(key[:1], key[-8:])
            if id_in(key) not in registered:
                yield Fault(None, "a derived row belongs to no projection", key)
            elif int.from_bytes(reflects) > head:
                yield Fault(None, "derived state lies past the head", key)

    def _consumers(self, txn: Reader, page: list[Item]) -> Iterator[Fault]:
        head = self._log.head()
        for key, value in page:
            if int.from_bytes(value[:8]) > head:
                yield Fault(None, "a consumer's position lies past the head", key)

    def _ids(self, txn: Reader, page: list[Item]) -> Iterator[Fault]:
        return self._unclaimed(txn, [(key, int.from_bytes(value)) for key, value in page])

    def _unclaimed(self, txn: Reader, claims: list[tuple[bytes, int]]) -> Iterator[Fault]:
        """Of rows that each name an offset, those that the event there does not have."""
        head = self._log.head()
        offsets = sorted({offset for _, offset in claims if 1 <= offset <= head})
        expected = walk.own_rows(walk.bodies_at(txn, offsets))
        for key, offset in claims:
            if key not in expected:
                yield Fault(offset, f"{_WHAT[key[:1]]} has a stray row for offset {offset}", key)

    def _names(self, txn: Reader, page: list[Item]) -> Iterator[Fault]:
        ids = [_stream_id_of(*item) for item in page]
        now, then = streams.END, self._head
        ranges = [
            (streams.entries_prefix(id), streams.entry_key(id, until + 1))
            for id in ids
            for until in (now, then)
        ]
        found = txn.last_of(ROWS, ranges)
        self.names += sum(item is not None for item in found[1::2])
        for (key, _), id, item in zip(page, ids, found[::2], strict=True):
            if item is None or not id:
                yield Fault(None, "the list of streams has one that the log does not", key)

    def _entries(self, txn: Reader, page: list[Item]) -> Iterator[Fault]:
        claims, gaps = [], []
        for key, value in page:
            try:
                entry = streams.read_entry(key, value)
            except CorruptionError as error:
                yield Fault(None, error.problem, key)
                continue
            if entry.is_gap:
                gaps.append((key, entry))
            elif self._is_thorough or entry.offset > self._head:
                claims.append((key, entry.offset))
            if entry.offset <= self._head:
                self.entries += not entry.is_gap
                if fault := self._follow(txn, key, entry):
                    yield fault
        yield from self._unclaimed(txn, claims)
        yield from self._false_gaps(txn, gaps)

    def _false_gaps(self, txn: Reader, gaps: list[tuple[bytes, Entry]]) -> Iterator[Fault]:
        head = self._log.head()
        records = records_at(txn, [min(max(gap.offset, 1), head + 1) for _, gap in gaps])
        for (key, gap), record in zip(gaps, records, strict=True):
            ends_well = not gap.absent_from or gap.offset < gap.absent_from <= head
            if not (is_hole(record) and ends_well and len(key) == _ENTRY_KEY_BYTES):
                yield Fault(gap.offset, f"the stream index has a false gap at {gap.offset}", key)

    def _follow(self, txn: Reader, key: bytes, entry: Entry) -> Fault | None:
        """Versions rise by one, but for those that a gap stands for or that were erased."""
        last_key, last = self._last
        if last_key[:-8] != key[:-8]:
            last = Entry(0, 0)
            self.streams += 1
        self._last = key, entry
        if entry.version == last.version + 1:
            return None
        problem = f"offset {entry.offset} has version {entry.version}, after {last.version}"
        if entry.version <= last.version:
            gap_key = last_key if last.is_gap else key if entry.is_gap else b""
            return Fault(entry.offset, problem, gap_key)
        between = range(last.offset + 1, entry.offset)
        if entry.is_gap or self._has_erasure(between):
            return None
        for page in batches(between):
            for offset, record in zip(page, records_at(txn, page), strict=True):
                if is_hole(record):  # the earliest that the lost gap can have been
                    gap = streams.entry_row(key[1:-8], Entry(offset, entry.version - 1, True))
                    return Fault(entry.offset, problem + ", with no gap", *rows.add_crc(*gap))
        return Fault(entry.offset, problem, b"")

    def _has_erasure(self, offsets: range) -> bool:
        starts, stops = self._erasures = self._erasures or self._read_erasures()
        count = bisect_right(starts, offsets.stop - 1)
        return bool(offsets) and count > 0 and stops[count - 1] > offsets.start

    def _read_erasures(self) -> tuple[list[int], list[int]]:
        runs = sorted(erased(self._log, 0, self._log.head()), key=lambda run: run.start)
        return [run.start for run in runs], list(accumulate((run.stop for run in runs), max))


def _unknown(txn: Reader, page: list[Item]) -> Iterator[Fault]:
    return (Fault(None, "a row is of no known kind", key) for key, _ in page)


def _stream_id_of(key: bytes, value: bytes) -> bytes:
    """The stream that a row of the list of streams names; empty if it is no such row."""
    for name in (key[1:], key[1 : -rows.STREAM_ID_BYTES] + value):
        try:
            stream = from_bytes(name)
        except CorruptionError:
            continue
        if streams.name_row(stream) == (key, value):
            return rows.name_id(stream)
    return b""


def nameless(log: Log) -> set[bytes]:
    """The streams that have entries and no name. Only a wholly pruned one can lose it for good."""
    found = walk.items(log, ROWS, rows.STREAM_ENTRY, rows.past(rows.STREAM_ENTRY))
    ids = {key[1:-8] for key, _ in found}
    names = tables.scan_prefix(log, rows.STREAM_NAME)
    return ids.difference(_stream_id_of(*item) for item in names)
