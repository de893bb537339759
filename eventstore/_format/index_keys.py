"""An index's keys as bytes that sort as the keys do, and of which a prefix is a prefix.

A text or bytes part longer than 80 bytes is cut, and ends with its hash: it still matches exactly,
but among parts that share those 80 bytes the order is the hash's, and a query sorts them itself.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import Any, TypeVar

from blake3 import blake3

from eventstore._errors import InvalidInputError, LimitError
from eventstore._format.names import to_bytes
from eventstore._format.rows import past

IndexKey = tuple[str | bytes | int | datetime, ...]
Row = TypeVar("Row", bound=tuple[IndexKey, Any, int])  # with its value and offset

_SORTED_BYTES = 80
_SURELY_SHORT = _SORTED_BYTES // 4  # in characters
_MAX_KEY_BYTES = 480
_EARLIEST = datetime.min.replace(tzinfo=UTC)


def encode_key(key: IndexKey) -> bytes:
    if not isinstance(key, tuple):
        raise InvalidInputError(f"An index key must be a tuple, not {type(key).__name__}.")
    encoded = b"".join(map(_encode_part, key))
    if len(encoded) > _MAX_KEY_BYTES:
        raise LimitError("An index key is too long: it may have up to four long parts.")
    return encoded


class KeyRange:
    """The keys that begin with ``prefix`` and have ``start <= key < stop``.

    ``low`` and ``high`` bound their stored form. Where a bound has a long part, they take in every
    key that shares its sorted bytes, and ``has`` decides.
    """

    def __init__(self, prefix: IndexKey, start: IndexKey | None, stop: IndexKey | None) -> None:
        self.low = encode_key(prefix)
        self._given_parts = len(prefix)
        self.high = past(self.low)
        if start is not None:
            self.low = max(self.low, _sorted_start(start))
        if stop is not None:
            sorted_start = _sorted_start(stop)
            self.high = min(
                self.high, sorted_start if sorted_start == _whole(stop) else past(sorted_start)
            )
        self._start, self._stop = (None if key is None else _whole(key) for key in (start, stop))

    def has(self, key: IndexKey) -> bool:
        if self._start is None and self._stop is None:
            return True
        whole = _whole(key)
        return whole >= (self._start or b"") and (self._stop is None or whole < self._stop)

    def in_order(self, rows: Iterable[Row], reverse: bool) -> Iterator[Row]:
        """From the stored order to the true one. Rows that differ past a cut are neighbours."""
        for start, alike in groupby(rows, self._start_before_a_cut):
            if start is None:
                yield from alike
            else:
                yield from sorted(alike, key=lambda row: (_whole(row[0]), row[2]), reverse=reverse)

    def _start_before_a_cut(self, row: tuple[IndexKey, Any, int]) -> bytes | None:
        parts = row[0][self._given_parts :]
        for part in parts:
            may_be_long = isinstance(part, str | bytes) and len(part) > _SURELY_SHORT
            if may_be_long and _encode_part(part) != _encode_part(part, sys.maxsize):
                return _sorted_start(parts)
        return None


def _whole(key: IndexKey) -> bytes:
    return b"".join(_encode_part(part, sys.maxsize) for part in key)


def _sorted_start(key: IndexKey) -> bytes:
    """The stored form, up to where it first stops sorting as the key does."""
    encode_key(key)  # for its checks
    start = b""
    for part in key:
        if (encoded := _encode_part(part)) != _encode_part(part, sys.maxsize):
            return start + encoded[: 1 + _SORTED_BYTES]
        start += encoded
    return start


def _encode_part(part: object, limit: int = _SORTED_BYTES) -> bytes:
    if isinstance(part, str):
        return b"s" + _encode_text(to_bytes(part), limit)
    if isinstance(part, bytes):
        return b"b" + _encode_text(part, limit)
    if isinstance(part, int) and -(1 << 63) <= part < 1 << 63:
        return b"i" + (part + (1 << 63)).to_bytes(8)
    if isinstance(part, datetime) and part.utcoffset() is not None:
        return b"d" + ((part - _EARLIEST) // timedelta(microseconds=1) + (1 << 63)).to_bytes(8)
    raise InvalidInputError(
        f"A part of an index key must be a str, bytes, 64-bit int or aware datetime, "
        f"not {part!r:.60}."
    )


def _encode_text(text: bytes, limit: int) -> bytes:
    escaped = text.replace(b"\x01", b"\x01\x02").replace(b"\x00", b"\x01\x01")
    if len(escaped) <= limit:
        return escaped + b"\x00"
    return escaped[:limit] + b"\x01" + blake3(text).digest(16)
