"""The stream index: which offsets each stream has, and which streams there are.

An entry is keyed by stream and offset, so a stream's last event up to any point is one seek.
Pruning turns a run of entries into one *gap* at the run's first offset. That seek then lands on
the gap, and so cannot give an older event for an answer.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, starmap

import msgspec

from eventstore._errors import CorruptionError
from eventstore._format import rows
from eventstore._format.names import from_bytes, to_bytes
from eventstore._format.values import pack
from eventstore._log import tables
from eventstore.backends import ROWS, Item, Reader, Source

END = (1 << 63) - 1  # later than any offset
_SORTED_NAME_BYTES = 400  # a key holds this much of a name; the value holds the rest


class Entry(msgspec.Struct, gc=False):
    offset: int
    version: int
    """In a gap, the last version that went."""
    is_gap: bool = False
    absent_from: int = 0
    """In a gap that took the stream's last event, the offset from which it reads as empty."""

    def hides(self, at: int) -> bool:
        """For a gap: whether the stream had a last event at ``at``, which is now unknown."""
        return not 0 < self.absent_from <= at


_decode_entry = msgspec.msgpack.Decoder(int | tuple[int, int]).decode


def entries_prefix(stream_id: bytes) -> bytes:
    return rows.STREAM_ENTRY + stream_id


def entry_key(stream_id: bytes, offset: int) -> bytes:
    return rows.STREAM_ENTRY + stream_id + offset.to_bytes(8)


def event_row(stream_id: bytes, offset: int, version: int) -> Item:
    return rows.STREAM_ENTRY + stream_id + offset.to_bytes(8), pack(version)


def entry_row(stream_id: bytes, entry: Entry) -> Item:
    if not entry.is_gap:
        return event_row(stream_id, entry.offset, entry.version)
    return entry_key(stream_id, entry.offset), pack((entry.version, entry.absent_from))


def read_entry(key: bytes, value: bytes) -> Entry:
    offset = int.from_bytes(key[-8:])
    try:
        fields = _decode_entry(value)
    except msgspec.MsgspecError as error:
        raise CorruptionError("an entry of the stream index cannot be decoded") from error
    if isinstance(fields, int):
        entry = Entry(offset, fields)
    else:
        entry = Entry(offset, fields[0], True, fields[1])
    if entry.version > END:
        raise CorruptionError("an entry of the stream index has an impossible version")
    return entry


def last_entries(txn: Reader, stream_ids: Sequence[bytes], until: int = END) -> list[Entry | None]:
    ranges = [(rows.STREAM_ENTRY + id, entry_key(id, until + 1)) for id in stream_ids]
    return [None if row is None else open_row(row) for row in txn.last_of(ROWS, ranges)]


def last_stored_row(txn: Reader, stream: str, until: int) -> Item | None:
    """As it is stored: ``open_row`` checks it."""
    low = rows.STREAM_ENTRY + rows.name_id(stream)
    return txn.last_of(ROWS, ((low, low + (until + 1).to_bytes(8)),))[0]


def open_row(row: Item) -> Entry:
    return read_entry(row[0], rows.check_crc(*row))


def last_entry(txn: Reader, stream: str, until: int = END) -> Entry | None:
    row = last_stored_row(txn, stream, until)
    return None if row is None else open_row(row)


def entries(
    source: Source,
    stream_id: bytes,
    after: int = 0,
    until: int = END,
    reverse: bool = False,
    size: int = tables.FIRST_PAGE,
) -> Iterator[Entry]:
    low, high = entry_key(stream_id, after + 1), entry_key(stream_id, until + 1)
    return (
        read_entry(key, value) for key, value in tables.scan_rows(source, low, high, reverse, size)
    )


def offsets(
    source: Source,
    stream: str,
    after: int = 0,
    until: int = END,
    reverse: bool = False,
    size: int = tables.FIRST_PAGE,
) -> Iterator[int]:
    return _remaining(entries(source, rows.name_id(stream), after, until, reverse, size))


def offsets_of_each(
    source: Source, names: Iterable[str], after: int = 0, until: int = END, reverse: bool = False
) -> list[Iterator[int]]:
    return offsets_by_id(source, map(rows.name_id, names), after, until, reverse)


def offsets_by_id(
    source: Source, ids: Iterable[bytes], after: int, until: int, reverse: bool = False
) -> list[Iterator[int]]:
    ranges = [(entry_key(id, after + 1), entry_key(id, until + 1)) for id in ids]
    return [_remaining(starmap(read_entry, it)) for it in tables.scan_each(source, ranges, reverse)]


def _remaining(found: Iterable[Entry]) -> Iterator[int]:
    return (entry.offset for entry in found if not entry.is_gap)


def name_row(stream: str) -> Item:
    name = to_bytes(stream)
    if len(name) < _SORTED_NAME_BYTES:
        return rows.STREAM_NAME + name, b""
    key = rows.STREAM_NAME + name[:_SORTED_NAME_BYTES] + rows.name_id(stream)
    return key, name[_SORTED_NAME_BYTES:]


def names(source: Source, prefix: str = "", size: int = tables.FIRST_PAGE) -> Iterator[str]:
    """The streams that begin with ``prefix``, in order."""
    low = rows.STREAM_NAME + to_bytes(prefix)[:_SORTED_NAME_BYTES]
    found = tables.scan_prefix(source, low, size)
    for start, alike in groupby(found, lambda row: row[0][1 : 1 + _SORTED_NAME_BYTES]):
        for name in sorted(from_bytes(start + rest) for _, rest in alike):
            if name.startswith(prefix):
                yield name


def id_key(event_id: str) -> bytes:
    """The key of the row that holds the offset of an event with a given id."""
    return rows.EVENT_ID + rows.name_id(event_id)
