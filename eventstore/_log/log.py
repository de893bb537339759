"""Reading the log: by offset, by stream and by time.

Long reads go page by page, each in a transaction of its own, so a paused iterator holds nothing.
"""

from __future__ import annotations

import heapq
from bisect import bisect_right
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import islice
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeVar

from eventstore._errors import (
    CorruptionError,
    HistoryPrunedError,
    ReadOnlyError,
    StoreClosedError,
)
from eventstore._event import Event
from eventstore._event_types import EventTypes
from eventstore._format import rows
from eventstore._format.names import REMOVALS_STREAM, Selection
from eventstore._format.records import (
    Body,
    decode_body,
    encoded_body,
    names_offset,
    offset_key,
    open_record,
    time_of,
)
from eventstore._format.seals import open_records
from eventstore._format.split import INLINE_MAX_BYTES, RecentLists
from eventstore._format.values import decode
from eventstore._log import streams
from eventstore._log.metrics import Meter
from eventstore._log.pieces import PieceCache, gather
from eventstore.backends import LOG, Backend, Item, Reader, Writer

if TYPE_CHECKING:
    from eventstore._derived.definition import Definition
    from eventstore._log.append import Tip

T = TypeVar("T")
Work = TypeVar("Work")

WHOLE_LOG = (offset_key(1), b"\xff" * 9)
_MAX_CHECKED, _MAX_CHECKED_BYTES = 2048, 1024
_UNCHECKED = None, 0, b""
_MAX_KNOWN_FOLDS = 64
_MAX_MERGED_STREAMS = 1000
_EVENTS_PER_SEEK = 8  # scanning so many events costs about as much as looking into one stream


class Log:
    """A backend, and what one open store knows beyond it. The other modules work on this."""

    def __init__(self, backend: Backend, *, readonly: bool, cache_bytes: int) -> None:
        self.backend = backend
        self.readonly = readonly
        self.is_closed = False
        self.cache = PieceCache(cache_bytes // 2)
        self.recent_lists = RecentLists(cache_bytes // 2)
        self._checked: dict[Item, tuple[bytes | None, int, bytes]] = {}
        self.tip: Tip | None = None
        self.meter = Meter()
        self.types = EventTypes()
        self.folds: dict[str, Definition] = {}
        self.indexes: dict[str, Definition] = {}

    def clear_caches(self) -> None:
        self.cache.clear()
        self.recent_lists.clear()
        self._checked.clear()
        self.tip = None

    def remember_fold(self, definition: Definition) -> None:
        """Keep the folds used most lately, for checkpoints; a program may make one per stream."""
        name = definition.description.name
        self.folds.pop(name, None)
        self.folds[name] = definition
        for oldest in list(self.folds)[:-_MAX_KNOWN_FOLDS]:
            self.folds.pop(oldest, None)

    def check_open(self) -> None:
        if self.is_closed:
            raise StoreClosedError("The store is closed. Open it again to use it.")

    def check_writable(self) -> None:
        self.check_open()
        if self.readonly:
            raise ReadOnlyError("The store was opened with readonly=True. Open it without.")

    def read(self, work: Callable[[Reader], T]) -> T:
        if self.is_closed:
            self.check_open()
        return self.backend.read(work)

    def write(self, work: Callable[[Writer], T]) -> T:
        self.check_writable()
        return self._commit(self.backend.write, work)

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
                data = event_type._lift(data, schema_version, body.offset)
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

    def gather(self, body: Body) -> bytes:
        """The encoding of a large value."""
        stream_id = rows.name_id(body.stream)
        return self.read(lambda txn: gather(txn, stream_id, body.value, body.size, self.cache))

    def last(self, stream: str, at: int | None, with_data: bool) -> Event | None:
        """The stream's last event up to an offset, or now: one seek and one record."""

        def look_up(txn: Reader) -> Event | None:
            if (row := streams.last_row(txn, stream, streams.END if at is None else at)) is None:
                return None
            record = txn.get_many(LOG, (row[0][-8:],))[0] or b""
            checked, offset, own_hash = self._checked.get(row, _UNCHECKED)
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
                self._remember_checked(row, record, entry.offset, own_hash)
            return self.to_event(body, own_hash, with_data)

        return self.read(look_up)

    def _remember_checked(self, row: Item, record: bytes, offset: int, own_hash: bytes) -> None:
        """A read that finds the very same bytes again need not hash them again."""
        if len(self._checked) >= _MAX_CHECKED:
            self._checked.clear()
        if len(record) <= _MAX_CHECKED_BYTES:
            self._checked[row] = record, offset, own_hash

    def latest(
        self, prefix: str, at: int, with_data: bool, on_pruned: Callable[[str], object] | None
    ) -> Iterator[Event]:
        """``last`` for each stream that begins with ``prefix``."""
        for names in batches(streams.names(self, prefix)):
            ids = [rows.name_id(name) for name in names]
            found = self.read(partial(streams.last_entries, stream_ids=ids, until=at))
            events = self.at_offsets([e.offset for e in found if e and not e.is_gap], with_data)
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
        selection: Selection,
        after: int,
        until: int,
        *,
        reverse: bool = False,
        with_data: bool = True,
        limit: int | None = None,
    ) -> Iterator[Event]:
        """The selected events that remain, for ``after < offset <= until <= head``."""
        offsets = self._candidates(selection, after, until, reverse)
        wanted = None if selection == Selection(prefixes=("",)) else selection
        first_page = min(limit or rows.FIRST_PAGE, rows.FIRST_PAGE)
        return islice(self.at_offsets(offsets, with_data, wanted, first_page), limit)

    def at_offsets(
        self,
        offsets: Iterable[int],
        with_data: bool,
        selection: Selection | None = None,
        first_page: int = rows.FIRST_PAGE,
    ) -> Iterator[Event]:
        """Records are fetched a page at a time, and each is decoded when it is asked for."""
        for page in batches(offsets, first_page):
            while page:
                page = yield from self._page(page, with_data, selection)

    def _page(
        self, offsets: list[int], with_data: bool, selection: Selection | None
    ) -> Generator[Event, None, list[int]]:
        """If it finds itself overtaken by a removal, it returns the offsets to fetch again."""
        records = self.read(partial(records_at, offsets=offsets))
        for body, own_hash in open_records(offsets, records):
            if selection is None or selection.has(body.stream, body.type):
                try:
                    event = self.to_event(body, own_hash, with_data)
                except CorruptionError:  # its pieces are gone; so may it be, by now
                    place, head = offsets.index(body.offset), self.head()
                    if self._record_at(body.offset) == records[place]:
                        raise
                    return [offset for offset in offsets[place:] if offset <= head]
                yield event
        return []

    def _candidates(
        self, selection: Selection, after: int, until: int, reverse: bool
    ) -> Iterable[int]:
        """Offsets from the stream index, unless a scan of the range is cheaper."""
        span = range(until, after, -1) if reverse else range(after + 1, until + 1)
        names = set(selection.streams)
        most = min(len(span) // _EVENTS_PER_SEEK, _MAX_MERGED_STREAMS)
        for prefix in selection.prefixes:
            if not prefix or not most:
                return span
            names.update(islice(streams.names(self, prefix), most + 1))
            if len(names) > most:
                return span
        each = [streams.offsets(self, name, after, until, reverse) for name in names]
        return each[0] if len(each) == 1 else heapq.merge(*each, reverse=reverse)


def _pruned(stream: str, at: int) -> HistoryPrunedError:
    return HistoryPrunedError(
        f"What stream {stream!r:.200} held at offset {at} has been pruned. "
        "Read a later point or a kept checkpoint, or open an archive."
    )


def records_at(txn: Reader, offsets: Sequence[int]) -> list[bytes]:
    """What is stored at offsets up to the head. A missing record reads as a damaged one."""
    found: list[Any] = txn.get_many(LOG, [n.to_bytes(8) for n in offsets])
    return found if all(found) else [record or b"" for record in found]


def batches(items: Iterable[T], size: int = rows.FIRST_PAGE) -> Iterator[list[T]]:
    """Lists that start small, for a reader who wants little, and grow."""
    iterator, done = iter(items), 0
    while batch := list(islice(iterator, size)):
        yield batch
        done += size
        size = min(3 * done, rows.LARGEST_PAGE)  # so that they end where sealed runs do
