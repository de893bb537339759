"""An index's keys as bytes that sort as the keys do, and of which a prefix is a prefix.

A text or bytes part longer than 80 bytes is cut, and ends with its hash: it still matches exactly,
but among parts that share those 80 bytes the order is the hash's.
"""

from __future__ import annotations

from datetime import UTC, datetime, timedelta

from blake3 import blake3

from eventstore._errors import InvalidInputError, LimitError
from eventstore._names import to_bytes
from eventstore._projection import Key

_SORTED_BYTES = 80
_MAX_KEY_BYTES = 480
_EARLIEST = datetime.min.replace(tzinfo=UTC)


def encode_key(key: Key) -> bytes:
    if not isinstance(key, tuple):
        raise InvalidInputError(f"An index key must be a tuple, not {type(key).__name__}.")
    encoded = b"".join(map(_encode_part, key))
    if len(encoded) > _MAX_KEY_BYTES:
        raise LimitError("An index key is too long: it may have up to four long parts.")
    return encoded


def _encode_part(part: object) -> bytes:
    if isinstance(part, str):
        return b"s" + _encode_text(to_bytes(part))
    if isinstance(part, bytes):
        return b"b" + _encode_text(part)
    if isinstance(part, int) and -(1 << 63) <= part < 1 << 63:
        return b"i" + (part + (1 << 63)).to_bytes(8)
    if isinstance(part, datetime) and part.utcoffset() is not None:
        return b"d" + ((part - _EARLIEST) // timedelta(microseconds=1) + (1 << 63)).to_bytes(8)
    raise InvalidInputError(
        f"A part of an index key must be a str, bytes, 64-bit int or aware datetime, "
        f"not {part!r:.60}."
    )


def _encode_text(text: bytes) -> bytes:
    escaped = text.replace(b"\x01", b"\x01\x02").replace(b"\x00", b"\x01\x01")
    if len(escaped) <= _SORTED_BYTES:
        return escaped + b"\x00"
    return escaped[:_SORTED_BYTES] + b"\x01" + blake3(text).digest(16)
