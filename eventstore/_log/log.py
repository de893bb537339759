"""Reading the log: by offset, by stream and by time."""

from __future__ import annotations

import heapq
from bisect import bisect_right
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import islice
from time import perf_counter
from typing import TypeVar

from eventstore._aio.steps import IN_A_THREAD, Steps
from eventstore._arguments import check_offset
from eventstore._cache import Cache, CacheSection
from eventstore._errors import (
    CorruptionError,
    HistoryPrunedError,
    LogRewoundError,
    ReadOnlyError,
    closed_error,
)
from eventstore._event import Event
from eventstore._event_types import EventTypes
from eventstore._format import rows
from eventstore._format.names import REMOVALS_STREAM, StreamFilter
from eventstore._format.pieces import Piece, open_piece
from eventstore._format.records import (
    Body,
    decode_body,
    encoded_body,
    is_hole,
    is_same_event,
    names_offset,
    open_record,
    time_of,
)
from eventstore._format.runs import open_records
from eventstore._format.split import INLINE_MAX_BYTES
from eventstore._format.values import decode
from eventstore._log import streams, tables
from eventstore._log.metrics import Meter
from eventstore._log.pieces import gather, prefetch
from eventstore._log.tables import WHOLE_LOG, batches, records_at
from eventstore.backends import LOG, Backend, Reader, Writer

T = TypeVar("T")
Work = TypeVar("Work")
Item = TypeVar("Item")

_MAX_CHECKED_BYTES = 1024
_UNCHECKED = None, 0, b""
_MAX_MERGED_STREAMS = 1000
_MAX_FIRST_ENTRIES = 256  # so that those of many streams fit one request
_EVENTS_PER_SEEK = 8  # scanning so many events costs about as much as looking into one stream


class Log:
    """Transactions on a backend, and the events in it. ``writer`` appends to it."""

    def __init__(self, backend: Backend, cache: Cache, *, readonly: bool = False) -> None:
        self.backend = backend
        self.readonly = readonly
        self.is_closed = False
        self.first_page = tables.LARGEST_PAGE if backend.is_remote else tables.FIRST_PAGE
        """For small items. On a server a request costs more than a page of them does."""
        self.meter = Meter()
        self.types = EventTypes()
        self._pieces = CacheSection[Piece](cache)
        # By stream index row: a record that was checked, its offset and its hash. A read that finds
        # the very same bytes again need not hash them again.
        self._checked = CacheSection[tuple[bytes | None, int, bytes]](cache)

    def refuse_calls(self) -> None:
        self.is_closed = True

    def forget_values(self) -> None:
        """After an erasure, so that the values do not stay in memory."""
        self._pieces.clear()
        self._checked.clear()

    def check_open(self) -> None:
        if self.is_closed:
            raise closed_error()

    def check_writable(self) -> None:
        self.check_open()
        if self.readonly:
            raise ReadOnlyError("The store was opened with readonly=True. Open it without.")

    def before_reading(self) -> Steps[None]:
        """For a short read, which on a local disk costs less than handing it to a thread."""
        if self.backend.is_remote:
            yield IN_A_THREAD

    def read(self, work: Callable[[Reader], T]) -> T:
        if self.is_closed:
            self.check_open()
        return self.backend.read(work, self.backend.is_remote)

    def write(self, work: Callable[[Writer], T]) -> T:
        self.check_writable()
        return self._commit(self.backend.write, work)

    def read_each(self, work: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
        self.check_open()
        return self.backend.read_each(work, items)

    def read_ahead(self, work: Callable[[Item], object], items: Sequence[Item]) -> None:
        """Within a transaction, have a server send at once what ``work`` reads for all items."""
        if self.backend.is_remote:
            self.read_each(work, items)

    def write_optimistically(self, work: Callable[[Writer], T]) -> T:
        self.check_writable()
        return self._commit(self.backend.write_optimistically, work)

    def write_derived(self, work: Callable[[Writer], T]) -> T:
        self.check_writable()
        return self._commit(lambda it: self.backend.write(it, is_derived=True), work)

    def atomically(self, work: Callable[[], T]) -> T:
        self.check_writable()
        return self._commit(self.backend.atomically, work)

    def _commit(self, run: Callable[[Work], T], work: Work) -> T:
        started = perf_counter()
        result = run(work)
        if not self.backend.in_transaction:
            self.meter.committed(perf_counter() - started)
        return result

    def head(self) -> int:
        (last,) = self.read(lambda txn: txn.last_of(LOG, [WHOLE_LOG]))
        head = 0 if last is None else int.from_bytes(last[0])
        if last is not None and (head > streams.END or not names_offset(last[1], head)):
            raise CorruptionError("the last record is not at its offset")
        return head

    def checked_offsets(self, offsets: Iterable[int]) -> Iterator[int]:
        """Each must be in the log by its turn: an iterator may find them while others write."""

        def checked(head: int) -> Iterator[int]:
            for offset in offsets:
                if isinstance(offset, int) and offset > head:
                    head = self.head()
                yield check_offset(offset, head)

        return checked(self.head())

    def last_entry(self, stream: str, until: int = streams.END) -> streams.Entry | None:
        return self.read(lambda txn: streams.last_entry(txn, stream, until))

    def last_removal(self) -> int:
        """While this offset stays the same, so does every event that was read."""
        entry = self.last_entry(REMOVALS_STREAM)
        return 0 if entry is None else entry.offset

    def time_at(self, offset: int) -> datetime:
        return time_of(offset, self._record_at(offset))

    def _record_at(self, offset: int) -> bytes:
        return self.read(lambda txn: records_at(txn, [offset])[0])

    def offset_at(self, time: datetime) -> int:
        """The last offset whose time is not after ``time``."""
        return bisect_right(range(1, self.head() + 1), time, key=self.time_at)

    def to_event(self, body: Body, own_hash: bytes, with_data: bool) -> Event:
        data, schema_version = None, body.schema_version
        if with_data:
            data = body.value if body.size <= INLINE_MAX_BYTES else decode(self.gather(body))
            if self.types.by_name and (event_type := self.types.by_name.get(body.type)):
                data = event_type._to_instance(data, schema_version, body.offset)
                schema_version = event_type.schema_version
        in_hex = own_hash.hex()
        return Event(
            body.offset,
            body.stream,
            body.version,
            body.type,
            schema_version,
            data,
            body.meta,
            body.time,
            in_hex[:32] if body.id is None else body.id,
            in_hex,
            body.size,
        )

    def keep_pieces(self, pieces: dict[bytes, bytes]) -> None:
        """A writer is likely to read what it has put, and need not ask a server for it."""
        for key, stored in pieces.items() if self.backend.is_remote else ():
            part = key[rows.STREAM_ID_BYTES :]
            self._pieces.put(part, *open_piece(part, stored))

    def gather(self, body: Body) -> bytes:
        """The encoding of a large value."""
        stream_id = rows.name_id(body.stream)
        return self.read(lambda txn: gather(txn, stream_id, body.value, body.size, self._pieces))

    def last(self, stream: str, at: int | None, with_data: bool) -> Event | None:
        """The stream's last event up to an offset, or now: one seek and one record."""

        def look_up(txn: Reader) -> Event | None:
            if (
                row := streams.last_stored_row(txn, stream, streams.END if at is None else at)
            ) is None:
                return None
            record = txn.get_many(LOG, (row[0][-8:],))[0] or b""
            checked, offset, own_hash = self._checked.get(row) or _UNCHECKED
            if record == checked:
                body = decode_body(offset, encoded_body(offset, record))
            elif (entry := streams.open_row(row)).is_gap:
                if at is not None and entry.hides(at):
                    raise _pruned(stream, at)
                return None
            else:
                body, own_hash = open_record(entry.offset, record)
                if body.stream != stream:
                    raise CorruptionError(f"the stream index is wrong about offset {entry.offset}")
                if len(record) <= _MAX_CHECKED_BYTES:
                    self._checked.put(row, (record, entry.offset, own_hash), 200 + len(record))
            return self.to_event(body, own_hash, with_data)

        return self.read(look_up)

    def latest(
        self, prefix: str, at: int, with_data: bool, on_pruned: Callable[[str], object] | None
    ) -> Iterator[Event]:
        """``last`` for each stream that begins with ``prefix``."""
        for names in batches(streams.names(self, prefix, self.first_page), self.first_page):
            ids = [rows.name_id(name) for name in names]
            found = self.read(partial(streams.last_entries, stream_ids=ids, until=at))
            offsets = [entry.offset for entry in found if entry and not entry.is_gap]
            events = self.at_offsets(offsets, with_data, first_page=len(names))
            ahead = None
            for name, entry in zip(names, found, strict=True):
                ahead = ahead or next(events, None)
                if ahead is not None and ahead.stream == name:
                    yield ahead
                    ahead = None
                elif entry is not None and (not entry.is_gap or entry.hides(at)):
                    try:  # it is pruned, or was removed just now
                        if event := self.last(name, at, with_data):
                            yield event
                    except HistoryPrunedError:
                        if on_pruned is None:
                            raise
                        on_pruned(name)

    def events(
        self,
        wanted: StreamFilter,
        after: int,
        until: int,
        *,
        reverse: bool = False,
        with_data: bool = True,
        limit: int | None = None,
    ) -> Iterator[Event]:
        """The selected events that remain, for ``after < offset <= until <= head``."""
        is_whole = not with_data and not reverse  # a reader going back seldom goes far
        first_page = self.first_page if is_whole else tables.FIRST_PAGE
        first_page = min(limit or first_page, first_page)
        offsets = self._candidates(wanted, after, until, reverse, first_page)
        filter = None if wanted == StreamFilter(prefixes=("",)) else wanted
        return islice(self.at_offsets(offsets, with_data, filter, first_page), limit)

    def at_offsets(
        self,
        offsets: Iterable[int],
        with_data: bool,
        wanted: StreamFilter | None = None,
        first_page: int = tables.FIRST_PAGE,
    ) -> Iterator[Event]:
        """Records are fetched a page at a time, and each is decoded when it is asked for."""
        newest: dict[int, bytes] = {}
        for page in batches(offsets, first_page):
            while page:
                records = self._records_beside(newest, page)
                page = yield from self._page(page, records, with_data, wanted)

    def _records_beside(self, newest: dict[int, bytes], offsets: list[int]) -> list[bytes]:
        """``newest`` holds the latest record that this read has had, and is fetched again."""
        records = self.read(partial(records_at, offsets=[*offsets, *newest]))
        then, now = (*newest.values(), records.pop()) if newest else (b"", b"")
        is_same_log = is_same_event(then, now) or is_hole(now)
        if not is_same_log or (not all(records) and max(offsets) > self.head()):
            raise LogRewoundError(
                "The log has lost its last events while they were being read, as in a failover, "
                "and others may take their offsets. Read it again."
            )
        offset, record = max((offsets[0], records[0]), (offsets[-1], records[-1]), *newest.items())
        if not is_hole(record):
            newest.clear()
            newest[offset] = record
        return records

    def _page(
        self, offsets: list[int], records: list[bytes], with_data: bool, wanted: StreamFilter | None
    ) -> Generator[Event, None, list[int]]:
        """If it finds itself overtaken by a removal, it returns the offsets to fetch again."""
        if with_data and self.backend.is_remote and len(offsets) > 1:
            with suppress(CorruptionError):  # it is met again below, in its turn
                found = (body for body, _ in open_records(offsets, records))
                bodies = [b for b in found if wanted is None or wanted.has(b.stream, b.type)]
                self.read(partial(prefetch, bodies, self._pieces))
        for body, own_hash in open_records(offsets, records):
            if wanted is None or wanted.has(body.stream, body.type):
                try:
                    event = self.to_event(body, own_hash, with_data)
                except CorruptionError:  # it may have been removed since the page was read
                    place, head = offsets.index(body.offset), self.head()
                    if self._record_at(body.offset) == records[place]:
                        raise
                    return [offset for offset in offsets[place:] if offset <= head]
                yield event
        return []

    def _candidates(
        self, wanted: StreamFilter, after: int, until: int, reverse: bool, first_page: int
    ) -> Iterable[int]:
        """Offsets from the stream index, unless a scan of the range is cheaper."""
        span = range(until, after, -1) if reverse else range(after + 1, until + 1)
        names = set(wanted.streams)
        most = min(len(span) // _EVENTS_PER_SEEK, _MAX_MERGED_STREAMS)
        for prefix in wanted.prefixes:
            if not prefix or not most or len(span) <= first_page:
                return span
            names.update(islice(streams.names(self, prefix, self.first_page), most + 1))
            if len(names) > most:
                return span
        if len(names) == 1:
            size = min(max(first_page, tables.FIRST_PAGE), _MAX_FIRST_ENTRIES)
            return streams.offsets(self, names.pop(), after, until, reverse, size)
        each = streams.offsets_of_each(self, names, after, until, reverse)
        return heapq.merge(*each, reverse=reverse)


def _pruned(stream: str, at: int) -> HistoryPrunedError:
    return HistoryPrunedError(
        f"What stream {stream!r:.200} held at offset {at} has been pruned. "
        "Read a later point or a kept checkpoint, or open an archive."
    )
