"""Whether an encoding is whole, told without building any of it.

A decoder runs out of memory on a healthy value that is large, and also on five damaged bytes that
claim four billion items. It runs out of stack for a caller that had little left, and also on damage
that nests without end. To call the first of each pair damage would have users throw good data away.
This walk tells them apart, in constant memory and without recursion. It is slow, and runs only once
the decoder has failed.
"""

from __future__ import annotations

import re
from collections.abc import Container
from itertools import accumulate

# By first byte: the size of the whole item, or else that of the length which follows.
_FIXED_BYTES = {
    **dict.fromkeys([*range(0x80), *range(0xE0, 0x100), 0xC0, 0xC2, 0xC3], 1),
    **{0xA0 + length: 1 + length for length in range(32)},
    0xCA: 5,
    0xCB: 9,
    0xCC: 2,
    0xCD: 3,
    0xCE: 5,
    0xCF: 9,
    0xD0: 2,
    0xD1: 3,
    0xD2: 5,
    0xD3: 9,
}
_TEXT = {0xC4: 1, 0xC5: 2, 0xC6: 4, 0xD9: 1, 0xDA: 2, 0xDB: 4}
_ARRAY = {**dict.fromkeys(range(0x90, 0xA0), 0), 0xDC: 2, 0xDD: 4}
_MAP = {**dict.fromkeys(range(0x80, 0x90), 0), 0xDE: 2, 0xDF: 4}
_EXTENSION = {0xC7: 1, 0xC8: 2, 0xC9: 4, **dict.fromkeys(range(0xD4, 0xD9), 0)}
_LENGTH_BYTES = _TEXT | _ARRAY | _MAP | _EXTENSION


def is_whole(encoded: bytes | memoryview, max_depth: int, nesting: Container[int]) -> bool:
    """Whether every length is true, and nothing nests too deeply.

    ``nesting`` has the codes of those extensions whose payload is MessagePack itself.
    """
    outer: list[tuple[int, int | None]] = []  # items still to come, and where a payload must end
    at, left, size = 0, 1, len(encoded)
    while left or outer:
        if not left:
            left, end = outer.pop()
            if end is not None and end != at:
                return False
            continue
        if at >= size or len(outer) > max_depth:
            return False
        first, left = encoded[at], left - 1
        if fixed := _FIXED_BYTES.get(first):
            at += fixed
            continue
        if (width := _LENGTH_BYTES.get(first)) is None:
            return False
        length = int.from_bytes(encoded[at + 1 : at + 1 + width]) if width else first & 0x0F
        at += 1 + width
        if first in _TEXT:
            at += length
        elif first in _EXTENSION:
            end = at + 1 + (length if width else 1 << (first - 0xD4))
            if end <= size and encoded[at] in nesting:
                outer.append((left, end))
                at, left = at + 1, 1
            else:
                at = end
        else:
            outer.append((left, None))
            left = 2 * length if first in _MAP else length
    return at == size


def json_depth(text: bytes) -> int:
    tokens = re.finditer(rb'"(?:[^"\\]|\\.)*+"?|([\[{])|([]}])', text)
    return max(accumulate(bool(token[1]) - bool(token[2]) for token in tokens), default=0)
