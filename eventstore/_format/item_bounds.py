"""Where MessagePack's items begin and end, without decoding them."""

from __future__ import annotations

from itertools import chain
from typing import NamedTuple

LIST, MAP, BYTES = range(3)

# By an item's first byte: what its length counts, that length's width, and the header's size.
_SIZED = {
    **{0xDC + n: (LIST, 2 << n, 1 + (2 << n)) for n in range(2)},
    **{0xDE + n: (MAP, 2 << n, 1 + (2 << n)) for n in range(2)},
    **{first + n: (BYTES, 1 << n, 1 + (1 << n)) for first in (0xC4, 0xD9) for n in range(3)},
    **{0xC7 + n: (BYTES, 1 << n, 2 + (1 << n)) for n in range(3)},
}
# Where the first byte says it all: how many bytes to pass, and how many items are within.
_FIXED = {
    **dict.fromkeys(chain(range(0x80), range(0xC0, 0xC4), range(0xE0, 0x100)), (1, 0)),
    **{0x80 + n: (1, 2 * n) for n in range(16)},
    **{0x90 + n: (1, n) for n in range(16)},
    **{0xA0 + n: (1 + n, 0) for n in range(32)},
    **{0xCA + n: (1 + (4 << n), 0) for n in range(2)},
    **{first + n: (1 + (1 << n), 0) for first in (0xCC, 0xD0) for n in range(4)},
    **{0xD4 + n: (2 + (1 << n), 0) for n in range(5)},
}
_STEPS = [_FIXED.get(first) for first in range(256)]


class Header(NamedTuple):
    kind: int
    length: int
    """In items, of which a map has two for each key; or in bytes."""


def bare_header(data: bytes) -> Header | None:
    """What ``data`` announces, if it is a header and nothing else. A tuple or a set is a list."""
    first = data[0]
    if 0x80 <= first < 0xA0:
        kind, length, size = MAP if first < 0x90 else LIST, first & 0x0F, 1
    elif first in _SIZED:
        kind, width, size = _SIZED[first]
        length = int.from_bytes(data[1 : 1 + width])
        if 0xC7 <= first <= 0xC9 and size < len(data) < size + length:
            return bare_header(data[size:])
    else:
        return None
    return Header(kind, length << (kind == MAP)) if length and len(data) == size else None


def whole_items(data: bytes) -> tuple[int, int]:
    """How many whole items ``data`` begins with, and where the last of them ends."""
    count = end = at = 0
    unfinished, size = 1, len(data)
    while at < size:
        if step := _STEPS[data[at]]:
            at += step[0]
            unfinished += step[1] - 1
        else:
            kind, width, header_size = _SIZED[data[at]]
            length = int.from_bytes(data[at + 1 : at + 1 + width])
            at += header_size + (length if kind == BYTES else 0)
            unfinished += (0 if kind == BYTES else length << (kind == MAP)) - 1
        if not unfinished and at <= size:
            count, end, unfinished = count + 1, at, 1
    return count, end
