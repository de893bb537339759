"""Walking a whole log as it is stored: what copying, sweeping and verifying share.

Each page is a transaction of its own, so a walk pins no space and suits a server. Appends cannot
disturb it. Removals and rebuilds can, and either changes the log's ``epoch``.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from eventstore._format import rows
from eventstore._format.pieces import open_piece, references
from eventstore._format.records import Body, is_hole, open_record
from eventstore._format.rows import STREAM_ID_BYTES
from eventstore._format.split import INLINE_MAX_BYTES, NODE
from eventstore._log import streams, tables
from eventstore._log.log import Log
from eventstore._log.tables import records_at
from eventstore.backends import PIECES, ROWS, Item, Reader, Source

Progress = Callable[[int, int], object]
"""Told now and then how much is done, and of how much."""


def no_progress(done: int, total: int) -> None:
    pass


def stage(progress: Progress, number: int, stages: int) -> Progress:
    """The progress of one of several equal stages, counted from 0."""
    return lambda done, total: progress(number * total + done, stages * total)


def epoch(log: Log) -> tuple[int, bytes | None]:
    """While this stays the same, the log and what is derived from it have only grown."""
    return log.read(lambda txn: (log.last_removal(), tables.get_row(txn, rows.REBUILT)))


def is_marked(log: Log, key: bytes) -> bool:
    return log.read(lambda txn: txn.get_many(ROWS, [key])) != [None]


def spans(after: int, until: int, progress: Progress = no_progress) -> Iterator[range]:
    """The offsets, a page at a time."""
    for start in range(after + 1, until + 1, tables.BULK_PAGE):
        span = range(start, min(start + tables.BULK_PAGE, until + 1))
        yield span
        progress(span[-1] - after, until - after)


def pages(source: Source, table: int, low: bytes, high: bytes) -> Iterator[tables.Page]:
    return tables.pages(source, table, low, high, tables.BULK_PAGE, tables.BULK_PAGE)


def items(source: Source, table: int, low: bytes, high: bytes) -> Iterator[Item]:
    return (item for page in pages(source, table, low, high) for item in page.items)


def bodies_at(txn: Reader, offsets: Sequence[int]) -> list[Body]:
    """The checked bodies of the events that remain."""
    found = zip(offsets, records_at(txn, offsets), strict=True)
    return [open_record(offset, record)[0] for offset, record in found if not is_hole(record)]


def own_rows(bodies: Sequence[Body]) -> dict[bytes, tuple[bytes, int]]:
    """By key, the stored value of each row that appending these events wrote, and its offset."""
    found = {}
    ids: dict[str, bytes] = {}
    for body in bodies:
        offset = body.offset
        if (stream_id := ids.get(body.stream)) is None:
            stream_id = ids[body.stream] = rows.name_id(body.stream)
            key, value = rows.add_crc(*streams.name_row(body.stream))
            found[key] = value, offset
        key, value = rows.add_crc(*streams.event_row(stream_id, offset, body.version))
        found[key] = value, offset
        if body.id is not None:
            key, value = rows.add_crc(streams.id_key(body.id), offset.to_bytes(8))
            found[key] = value, offset
    return found


def roots(bodies: Iterable[Body]) -> set[bytes]:
    """The keys of the pieces that these events name themselves."""
    parts: defaultdict[str, set[bytes]] = defaultdict(set)
    for body in bodies:
        if body.size > INLINE_MAX_BYTES:
            parts[body.stream].update(body.value)  # neighbours share most of them
    keys: set[bytes] = set()
    for stream, own in parts.items():
        keys.update(map(rows.name_id(stream).__add__, references(own)))
    return keys


def descend(
    txn: Reader, keys: set[bytes], seen: set[bytes], *, leaves: bool = True
) -> Iterator[list[Item]]:
    """The checked pieces at and below ``keys`` that are not yet ``seen``, to which they are added.

    Without ``leaves``, those are added but not read.
    """
    waiting: list[bytes] = []
    met: set[bytes] = set()
    while True:
        keys = keys - seen - met
        met |= keys
        waiting += keys if leaves else [key for key in keys if key[STREAM_ID_BYTES] == NODE[0]]
        if not waiting:
            break
        wanted = sorted(waiting[-tables.BULK_PAGE :])
        del waiting[-tables.BULK_PAGE :]
        found, keys = [], set()
        for key, stored in zip(wanted, txn.get_many(PIECES, wanted), strict=True):
            piece, _ = open_piece(key[STREAM_ID_BYTES:], stored)
            found.append((key, stored or b""))
            if isinstance(piece, list):
                keys.update(map(key[:STREAM_ID_BYTES].__add__, references(piece)))
        yield found
    seen |= met  # only now: a transaction that fails half way may be run again
