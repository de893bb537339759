"""The rows table: everything that is neither a record nor a piece.

A key's first byte says what the row is; ``docs/format.md`` lists them. Every value ends with a
CRC-32 of key and value, which is checked on every read.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import lru_cache
from zlib import crc32

from blake3 import blake3

from eventstore._errors import CorruptionError
from eventstore._format.names import to_bytes
from eventstore.backends import ROWS, Item, Reader, Source, Writer

BACK_REFERENCE = b"b"
CONSUMER = b"c"
DERIVED = b"d"
SNAPSHOT = b"f"
EVENT_ID = b"i"
STREAM_NAME = b"n"
PROGRESS = b"p"
STREAM_ENTRY = b"s"
INDEX_ROW = b"x"

FIRST_PAGE, LARGEST_PAGE = 16, 1024


@lru_cache(maxsize=2048)
def name_id(name: str) -> bytes:
    """What stands for a name of any length in a key."""
    return blake3(to_bytes(name)).digest(16)


def past(prefix: bytes) -> bytes:
    """The least key above all that begin with ``prefix``."""
    prefix = prefix.rstrip(b"\xff")
    return prefix[:-1] + bytes([prefix[-1] + 1]) if prefix else b"\xff" * 255


def seal(key: bytes, value: bytes) -> Item:
    return key, value + crc32(key + value).to_bytes(4)


def unseal(key: bytes, sealed: bytes) -> bytes:
    value = sealed[:-4]
    if crc32(key + value).to_bytes(4) != sealed[-4:]:
        raise CorruptionError("a derived row does not match its checksum")
    return value


def get(txn: Reader, key: bytes) -> bytes | None:
    return get_many(txn, [key])[0]


def get_many(txn: Reader, keys: list[bytes]) -> list[bytes | None]:
    found = zip(keys, txn.get_many(ROWS, keys), strict=True)
    return [None if sealed is None else unseal(key, sealed) for key, sealed in found]


def last(txn: Reader, low: bytes, high: bytes) -> Item | None:
    (item,) = txn.last_of(ROWS, [(low, high)])
    return item and (item[0], unseal(*item))


def put(txn: Writer, items: Iterable[Item]) -> None:
    if sealed := [seal(key, value) for key, value in items]:
        txn.put(ROWS, sealed)


def clear(txn: Writer, prefix: bytes) -> None:
    txn.clear(ROWS, prefix, past(prefix))


def pages(
    source: Source, table: int, low: bytes, high: bytes, reverse: bool = False
) -> Iterator[list[Item]]:
    """Walk any table. Pages start small, and no transaction is open between them."""
    size = FIRST_PAGE
    while page := _page(source, table, low, high, size, reverse):
        yield page
        if len(page) < size:
            return
        low, high = (low, page[-1][0]) if reverse else (page[-1][0] + b"\x00", high)
        size = min(4 * size, LARGEST_PAGE)


def _page(
    source: Source, table: int, low: bytes, high: bytes, size: int, reverse: bool
) -> list[Item]:
    page = source.read(lambda txn: txn.scan(table, low, high, size, reverse))
    if page and not (low <= page[0][0] < high and low <= page[-1][0] < high):
        raise CorruptionError("keys are out of order")  # going on could loop for ever
    return page


def scan(source: Source, low: bytes, high: bytes, reverse: bool = False) -> Iterator[Item]:
    for page in pages(source, ROWS, low, high, reverse):
        for key, sealed in page:
            yield key, unseal(key, sealed)


def scan_prefix(source: Source, prefix: bytes) -> Iterator[Item]:
    return scan(source, prefix, past(prefix))
