"""Cutting a large value into a tree of pieces, so that what repeats is stored once.

A *part* stands for a stretch of the value's encoding. Its first byte says how:

- ``LITERAL``: the bytes follow.
- ``LEAF``: a hash follows, of the piece that holds the bytes.
- ``NODE``: a hash follows, of the piece that holds a list of further parts.

So a reader only joins, and knows nothing of the rules here. They put cuts where an edit moves few
of them: between the elements of containers, and within long text where the content says so. The
parts that the next append would replace stay in the event, and make no piece.

Events' digests cover the parts: every number in this module is part of the format.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from blake3 import blake3

from eventstore._values import ARRAY, COLLECTION_CODES, header, pack

LITERAL, LEAF, NODE = b"\x00", b"\x01", b"\x02"
HASH_BYTES = 20

INLINE_MAX_BYTES = 512  # a value up to this size is not cut at all
_ELEMENT_MIN_BYTES = 128  # smaller elements are cut together with their neighbours
_LITERAL_MAX_BYTES = 256
_WHOLE_MAP_MAX_BYTES = 2048  # a message is one piece, not one for each field
_OPEN_PARTS_MAX_BYTES = 1024
_GROUP_MIN, _GROUP_MAX, _UNGROUPED_MAX = 3, 8, 4

_ARRAY_HEADER_BYTES = {**dict.fromkeys(range(0x90, 0xA0), 1), 0xDC: 3, 0xDD: 5}
_MAP_HEADER_BYTES = {**dict.fromkeys(range(0x80, 0x90), 1), 0xDE: 3, 0xDF: 5}
_EXT_HEADER_BYTES = {0xC7: 3, 0xC8: 4, 0xC9: 6}
_TEXT_HEADER_BYTES = {0xC4: 2, 0xC5: 3, 0xC6: 5, 0xD9: 2, 0xDA: 3, 0xDB: 5, **_EXT_HEADER_BYTES}

_BIT_OF_BYTE = bytes(byte & 1 for byte in blake3(b"eventstore cuts").digest(256))

_elements = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode


class _Chunking(NamedTuple):
    """Cut after bytes whose bits spell ``pattern``: a rolling hash at the speed of ``find``."""

    min_bytes: int
    max_bytes: int
    pattern: bytes

    def cut(self, data: bytes) -> Iterator[bytes]:
        start = 0
        while len(data) - start > self.min_bytes:
            bits = data[start : start + self.max_bytes].translate(_BIT_OF_BYTE)
            found = bits.find(self.pattern, self.min_bytes)
            end = start + (len(bits) if found < 0 else found + len(self.pattern))
            yield data[start:end]
            start = end
        if start < len(data):
            yield data[start:]


_TEXT = _Chunking(2048, 8000, bytes([1, 1, 0, 1, 0, 0, 1, 0, 1, 0, 0]))
_RUNS = _Chunking(256, 1900, bytes([1, 1, 0, 1, 0, 0, 1, 0, 0]))


def reference(kind: bytes, content: bytes) -> bytes:
    """The part that names a piece."""
    return kind + blake3(content).digest(HASH_BYTES)


_RECENT_MIN_BYTES = 8192  # the one number here that is no part of the format


class _Cut(NamedTuple):
    """A list's first elements, as they were encoded and as they were cut."""

    encoded: bytes
    length: int
    groups: list[list[bytes]]
    pieces: dict[bytes, bytes]


class RecentLists:
    """Long lists that were cut lately, so that one which has only grown is not hashed again.

    It changes no cut, only the time to find it. It is emptied when full.
    """

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.clear()

    def clear(self) -> None:
        self._cuts: dict[bytes, _Cut] = {}
        self.size_bytes = 0

    def start_of(self, encoded: bytes, start: int) -> _Cut:
        known = self._cuts.get(encoded[start : start + _RECENT_MIN_BYTES])
        if known is not None and encoded.startswith(known.encoded, start):
            return known
        return _Cut(b"", 0, [], {})

    def add(self, cut: _Cut) -> None:
        key = cut.encoded[:_RECENT_MIN_BYTES]
        replaced, self._cuts[key] = self._cuts.get(key), cut
        self.size_bytes += 3 * (len(cut.encoded) - (len(replaced.encoded) if replaced else 0))
        if self.size_bytes > self.max_bytes:
            self.clear()


class Tree:
    """A value's encoding as ``root``, a short list of parts, and the ``pieces`` below it."""

    def __init__(self, encoded: bytes, recent: RecentLists | None = None) -> None:
        self._recent = recent
        self.pieces: dict[bytes, bytes] = {}
        self.root = self._open(encoded)

    def _open(self, encoded: bytes) -> list[bytes]:
        head, groups = self._divide(encoded)
        parts = [LITERAL + head, *self._pile(groups)]
        if sum(map(len, parts)) > _OPEN_PARTS_MAX_BYTES:
            return [self._piece(NODE, pack(parts))]
        return parts

    def _divide(self, encoded: bytes) -> tuple[bytes, list[list[bytes]]]:
        """The header, which holds a length and so changes, and parts for each thing after it."""
        first = encoded[0]
        if size := _ARRAY_HEADER_BYTES.get(first):
            return encoded[:size], self._cut_list(encoded, size)
        if size := _MAP_HEADER_BYTES.get(first):
            pairs = int.from_bytes(encoded[1:size]) if size > 1 else first & 0x0F
            keys_and_values = _elements(header(ARRAY, 2 * pairs) + encoded[size:])
            return encoded[:size], self._cut_elements(keys_and_values)
        size = _TEXT_HEADER_BYTES[first]
        if _is_collection(encoded):
            head, groups = self._divide(encoded[size:])
            return encoded[:size] + head, groups
        return encoded[:size], self._cut_bytes(encoded[size:], _TEXT)

    def _cut_list(self, encoded: bytes, start: int) -> list[list[bytes]]:
        elements = _elements(encoded)
        # Small elements are cut together, so only a large one ends a stretch for good.
        is_long = len(encoded) - start >= _RECENT_MIN_BYTES
        if self._recent is None or not is_long or len(elements[-1]) < _ELEMENT_MIN_BYTES:
            return self._cut_elements(elements)
        if 2 * max(map(len, elements)) > len(encoded):  # a wrapper, which would only fill the cache
            return self._cut_elements(elements)
        known = self._recent.start_of(encoded, start)
        others, self.pieces = self.pieces, known.pieces.copy()
        groups = known.groups + self._cut_elements(elements[known.length :])
        if known.length < len(elements):
            self._recent.add(_Cut(encoded[start:], len(elements), groups, self.pieces))
        self.pieces = self.pieces | others
        return groups

    def _cut_elements(self, elements: list[msgspec.Raw]) -> list[list[bytes]]:
        groups: list[list[bytes]] = []
        run: list[msgspec.Raw] = []
        for element in elements:
            if len(element) < _ELEMENT_MIN_BYTES:
                run.append(element)
                continue
            if run:
                groups += self._cut_bytes(b"".join(run), _RUNS)
                run = []
            encoded = bytes(element)
            is_whole = len(encoded) <= _whole_max_bytes(encoded)
            groups.append([self._piece(LEAF, encoded)] if is_whole else self._open(encoded))
        return groups + self._cut_bytes(b"".join(run), _RUNS)

    def _cut_bytes(self, data: bytes, chunking: _Chunking) -> list[list[bytes]]:
        return [
            [LITERAL + chunk if len(chunk) <= _LITERAL_MAX_BYTES else self._piece(LEAF, chunk)]
            for chunk in chunking.cut(data)
        ]

    def _pile(self, groups: list[list[bytes]]) -> list[bytes]:
        """Seal neighbours into nodes, level by level; the unfinished end of each stays open."""
        still_open: list[bytes] = []
        while len(groups) > _UNGROUPED_MAX:
            sealed: list[list[bytes]] = []
            gathered: list[bytes] = []
            count = 0
            for parts in groups:
                gathered += parts
                count += 1
                if count == _GROUP_MAX or (count >= _GROUP_MIN and parts[-1][-1] & 1):
                    sealed.append([self._piece(NODE, pack(gathered))])
                    gathered, count = [], 0
            groups, still_open = sealed, gathered + still_open
        return [part for parts in groups for part in parts] + still_open

    def _piece(self, kind: bytes, content: bytes) -> bytes:
        part = reference(kind, content)
        self.pieces[part] = content
        return part


def _is_collection(encoded: bytes) -> bool:
    """Whether this is a tuple or a set: an extension that wraps an array."""
    size = _EXT_HEADER_BYTES.get(encoded[0])
    return size is not None and encoded[size - 1] in COLLECTION_CODES.values()


def _whole_max_bytes(encoded: bytes) -> int:
    """Lists are opened early, so that an element is the same piece in every list that holds it."""
    if encoded[0] in _MAP_HEADER_BYTES:
        return _WHOLE_MAP_MAX_BYTES
    if encoded[0] in _ARRAY_HEADER_BYTES or _is_collection(encoded):
        return _LITERAL_MAX_BYTES
    return _TEXT.max_bytes
