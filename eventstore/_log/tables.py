"""Reading and writing a backend's tables: records by offset, rows with their CRC, and paging.

A long read goes page by page, each page in a transaction of its own. So a paused iterator holds no
lock, no connection and no space. Pages start small, for the reader who wants little, and grow.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

from eventstore._errors import CorruptionError
from eventstore._format import rows
from eventstore.backends import LOG, ROWS, Item, Reader, Source, Writer

T = TypeVar("T")

FIRST_PAGE, LARGEST_PAGE = 16, 1024
BULK_PAGE = 4096
"""For work that is sure to read everything."""
_SNAPSHOTS_PAGE = 4  # each can be as large as a value

WHOLE_LOG = ((1).to_bytes(8), b"\xff" * 9)


def records_at(txn: Reader, offsets: Sequence[int]) -> list[bytes]:
    """What is stored at offsets up to the head. A missing record reads as a damaged one."""
    found: list[Any] = txn.get_many(LOG, [n.to_bytes(8) for n in offsets])
    return found if all(found) else [record or b"" for record in found]


def get_row(txn: Reader, key: bytes) -> bytes | None:
    return get_rows(txn, [key])[0]


def get_rows(txn: Reader, keys: list[bytes]) -> list[bytes | None]:
    found = zip(keys, txn.get_many(ROWS, keys), strict=True)
    return [None if stored is None else rows.check_crc(key, stored) for key, stored in found]


def last_row(txn: Reader, low: bytes, high: bytes) -> Item | None:
    (item,) = txn.last_of(ROWS, [(low, high)])
    return item and (item[0], rows.check_crc(*item))


def put_rows(txn: Writer, items: Iterable[Item]) -> None:
    if stored := [rows.add_crc(key, value) for key, value in items]:
        txn.put(ROWS, stored)


def clear_rows(txn: Writer, prefix: bytes) -> None:
    txn.clear(ROWS, prefix, rows.past(prefix))


def scan_rows(
    source: Source, low: bytes, high: bytes, reverse: bool = False, size: int = FIRST_PAGE
) -> Iterator[Item]:
    return checked_rows(pages(source, ROWS, low, high, size, reverse=reverse))


def checked_rows(found: Iterable[Page]) -> Iterator[Item]:
    return ((key, rows.check_crc(key, stored)) for page in found for key, stored in page.items)


def scan_each(
    source: Source, ranges: Sequence[tuple[bytes, bytes]], reverse: bool = False
) -> list[Iterator[Item]]:
    """``scan_rows`` for many ranges. The first pages of all are read together."""

    def first_of(each: tuple[bytes, bytes]) -> Page:
        return source.read(partial(first_page, ROWS, *each, FIRST_PAGE, reverse))

    def rest(low: bytes, high: bytes, first: Page) -> Iterator[Item]:
        low, high = (low, first.low) if reverse else (first.high, high)
        return chain(checked_rows([first]), scan_rows(source, low, high, reverse, 4 * FIRST_PAGE))

    firsts = source.read_each(first_of, ranges) if ranges else []
    return [rest(*each, first) for each, first in zip(ranges, firsts, strict=True)]


def scan_prefix(source: Source, prefix: bytes, size: int = FIRST_PAGE) -> Iterator[Item]:
    return scan_rows(source, prefix, rows.past(prefix), size=size)


class Page(NamedTuple):
    """All the items with ``low <= key < high``. There may be none."""

    items: list[Item]
    low: bytes
    high: bytes


def pages(
    source: Source,
    table: int,
    low: bytes,
    high: bytes,
    size: int = FIRST_PAGE,
    largest: int = LARGEST_PAGE,
    *,
    reverse: bool = False,
) -> Iterator[Page]:
    """Pages that together cover a range of any table. The first has at most ``size`` items."""
    while low < high:
        page = source.read(partial(first_page, table, low, high, size, reverse))
        yield page
        low, high = (low, page.low) if reverse else (page.high, high)
        size = min(4 * size, largest)


def first_page(table: int, low: bytes, high: bytes, size: int, reverse: bool, txn: Reader) -> Page:
    if table == ROWS and not reverse:
        if low < rows.SNAPSHOT:
            high = min(high, rows.SNAPSHOT)
        elif low.startswith(rows.SNAPSHOT):
            size, high = _SNAPSHOTS_PAGE, min(high, rows.past(rows.SNAPSHOT))
    items = txn.scan(table, low, high, size, reverse)
    if items:
        least, greatest = (items[-1][0], items[0][0]) if reverse else (items[0][0], items[-1][0])
        if not low <= least <= greatest < high:
            raise CorruptionError("keys are out of order")  # going on could loop for ever
        if len(items) == size:
            low, high = (least, high) if reverse else (low, greatest + b"\x00")
    return Page(items, low, high)


def batches(
    items: Iterable[T], size: int = FIRST_PAGE, largest: int = LARGEST_PAGE
) -> Iterator[list[T]]:
    """Offsets or names, in lists that grow as pages do."""
    iterator, done = iter(items), 0
    while batch := list(islice(iterator, size)):
        yield batch
        done += size
        size = min(3 * done, largest)  # so that they end where runs of 64 records do
