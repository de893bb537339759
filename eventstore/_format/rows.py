"""The rows table: everything that is neither a record nor a piece.

A key's first byte says what the row is; ``docs/format.md`` lists them. Every value ends with a
CRC-32 of key and value, which is checked on every read.
"""

from __future__ import annotations

from functools import lru_cache
from zlib import crc32

from blake3 import blake3

from eventstore._errors import CorruptionError
from eventstore._format.names import to_bytes

BACK_REFERENCE = b"b"
CONSUMER = b"c"
DERIVED = b"d"
SNAPSHOT = b"f"
EVENT_ID = b"i"
STREAM_NAME = b"n"
PROGRESS = b"p"
STREAM_ENTRY = b"s"
INDEX_ROW = b"x"
REBUILT = b"r"
"""The row of a random token, which each rebuild replaces."""

# The rows from here on describe one store and not its log, and so are not copied.
UNFINISHED = b"~"
"""Marks a copy that is being filled in place. It holds the head that the copy has reached."""
FILLER = b"~by"
"""A token that tells one unfinished copy from another."""
ARCHIVE = b"~archive"
"""Marks a backup as one to be left alone."""
LOCK = b"~lock"
"""Followed by the id of a name: who holds the lock of that name."""
UNSWEPT = b"~sweep"
"""Marks a backup that has yet to drop the pieces of what was removed."""

STREAM_ID_BYTES = 16
FIRST_KEY, PAST_ALL_KEYS = b"\x00", b"\xff" * 255


@lru_cache(maxsize=2048)
def name_id(name: str) -> bytes:
    """What stands for a name of any length in a key."""
    return blake3(to_bytes(name)).digest(STREAM_ID_BYTES)


def past(prefix: bytes) -> bytes:
    """The least key above all that begin with ``prefix``."""
    prefix = prefix.rstrip(b"\xff")
    return prefix[:-1] + bytes([prefix[-1] + 1]) if prefix else PAST_ALL_KEYS


def add_crc(key: bytes, value: bytes) -> tuple[bytes, bytes]:
    return key, value + crc32(key + value).to_bytes(4)


def check_crc(key: bytes, stored: bytes) -> bytes:
    """The value without its CRC."""
    value = stored[:-4]
    if crc32(key + value).to_bytes(4) != stored[-4:]:
        raise CorruptionError("a derived row does not match its checksum")
    return value
