"""Cutting a large value into a tree of pieces, so that what repeats is stored once.

An agent saves a list that has grown by one message, thousands of times. Blocks of a fixed size
would share nothing after an insertion, which shifts every later block. So the cuts depend on
content: they fall between the elements of a container, and within long text wherever a pattern
occurs. An edit then moves only the cuts next to it.

A flat list of the pieces' hashes would still grow with each version, and the total would be
quadratic again. So neighbouring pieces are grouped into nodes, and those into higher nodes, with
the groups' ends also chosen by content. The unfinished group of each level, which the next append
would replace, stays in the event and makes no piece. An append thus adds a few pieces and replaces
none.

A *part* stands for a stretch of the value's encoding. Its first byte says how:

- ``LITERAL``: the bytes follow.
- ``LEAF``: a hash follows, of the piece that holds the bytes.
- ``NODE``: a hash follows, of the piece that holds a list of further parts.

A reader only joins, and knows nothing of the rules here. But events' digests cover the parts, so
every number in this module is part of the format.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import msgspec
from blake3 import blake3

from eventstore._cache import CacheSection
from eventstore._format.values import ARRAY, COLLECTION_CODES, header, pack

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


# These two are no part of the format.
_RECENT_MIN_BYTES = 2048
_RECENT_KEY_BYTES = 256

_Levels = list[list[list[bytes]]]
"""By level, from the lowest, the things that are in no node yet; for each thing, its parts."""


class _Cut(NamedTuple):
    """A list's first elements, as they were encoded and as they were cut."""

    encoded: memoryview
    length: int
    levels: _Levels


_UNCUT = _Cut(memoryview(b""), 0, [[]])


RecentLists = CacheSection[_Cut]
"""Long lists that were cut lately, so that one which has only grown costs what is new.

It changes no cut, only the time to find it.
"""


class Tree:
    """A value's encoding as ``root``, a short list of parts, and the ``pieces`` below it.

    Given ``recent``, it leaves out of ``pieces`` those that it cut for an earlier value.
    """

    def __init__(
        self, encoded: bytes, recent: RecentLists | None = None, stream_id: bytes = b""
    ) -> None:
        self._encoded = encoded
        self._recent = recent
        self._stream_id = stream_id
        self.pieces: dict[bytes, bytes] = {}
        self.root = self._split(encoded)

    def piece(self, part: bytes) -> bytes:
        """The content that a part of this tree names."""
        if part not in self.pieces:  # that earlier value was refused, or has been removed
            self.pieces = Tree(self._encoded).pieces
        return self.pieces[part]

    def _split(self, encoded: bytes) -> list[bytes]:
        """The parts that stand for one encoded value."""
        head, levels = self._divide(encoded)
        parts = [LITERAL + head]
        for level in reversed(levels):
            for own in level:
                parts += own
        if sum(map(len, parts)) > _OPEN_PARTS_MAX_BYTES:
            return [self._piece(NODE, pack(parts))]
        return parts

    def _divide(self, encoded: bytes) -> tuple[bytes, _Levels]:
        """The header, which holds a length and so changes, and the things after it."""
        first = encoded[0]
        if size := _ARRAY_HEADER_BYTES.get(first):
            return encoded[:size], self._cut_list(encoded, size)
        if size := _MAP_HEADER_BYTES.get(first):
            keys_and_values = _elements(header(ARRAY, 2 * _length(encoded, size)) + encoded[size:])
            return encoded[:size], self._add_to_levels(self._cut_elements(keys_and_values))
        size = _TEXT_HEADER_BYTES[first]
        if _is_collection(encoded):
            head, levels = self._divide(encoded[size:])
            return encoded[:size] + head, levels
        return encoded[:size], self._add_to_levels(self._cut_bytes(encoded[size:], _TEXT))

    def _cut_list(self, encoded: bytes, start: int) -> _Levels:
        if self._recent is None or len(encoded) < _RECENT_MIN_BYTES:
            return self._add_to_levels(self._cut_elements(_elements(encoded)))
        key = self._stream_id + encoded[start : start + _RECENT_KEY_BYTES]
        known, length = self._recent.get(key), _length(encoded, start)
        if known is None or not encoded.startswith(known.encoded, start):
            known, elements = _UNCUT, _elements(encoded)
        else:
            rest = encoded[start + len(known.encoded) :]
            elements = _elements(header(ARRAY, length - known.length) + rest)
        levels = self._add_to_levels(self._cut_elements(elements), known.levels)
        # Small elements are cut together, so only a large one ends a stretch for good.
        if elements and len(elements[-1]) >= _ELEMENT_MIN_BYTES:
            is_wrapper = known is _UNCUT and 2 * max(map(len, elements)) > len(encoded)
            if not is_wrapper:
                cut = _Cut(memoryview(encoded)[start:], length, levels)
                self._recent.put(key, cut, len(encoded))
        return levels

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
            groups.append([self._piece(LEAF, encoded)] if is_whole else self._split(encoded))
        return groups + self._cut_bytes(b"".join(run), _RUNS) if run else groups

    def _cut_bytes(self, data: bytes, chunking: _Chunking) -> list[list[bytes]]:
        if len(data) <= _LITERAL_MAX_BYTES:
            return [[LITERAL + data]]
        return [
            [LITERAL + chunk if len(chunk) <= _LITERAL_MAX_BYTES else self._piece(LEAF, chunk)]
            for chunk in chunking.cut(data)
        ]

    def _add_to_levels(self, things: list[list[bytes]], below: _Levels = _UNCUT.levels) -> _Levels:
        """Add things at the lowest level. Groups of them become nodes, which go a level up."""
        levels, height = below.copy(), 0
        while things:
            things = levels[height] + things
            if height == len(levels) - 1:
                if len(things) <= _UNGROUPED_MAX:
                    levels[height] = things
                    break
                levels.append([])
            things, levels[height] = self._group_into_nodes(things)
            height += 1
        return levels

    def _group_into_nodes(
        self, things: list[list[bytes]]
    ) -> tuple[list[list[bytes]], list[list[bytes]]]:
        """The nodes that can be finished, and the things after the last."""
        nodes: list[list[bytes]] = []
        group: list[list[bytes]] = []
        for parts in things:
            group.append(parts)
            if len(group) == _GROUP_MAX or (len(group) >= _GROUP_MIN and parts[-1][-1] & 1):
                nodes.append([self._piece(NODE, pack([*chain.from_iterable(group)]))])
                group = []
        return nodes, group

    def _piece(self, kind: bytes, content: bytes) -> bytes:
        part = reference(kind, content)
        self.pieces[part] = content
        return part


def _length(encoded: bytes, header_bytes: int) -> int:
    """Of an array or a map."""
    return int.from_bytes(encoded[1:header_bytes]) if header_bytes > 1 else encoded[0] & 0x0F


def _is_collection(encoded: bytes) -> bool:
    """Whether this is a tuple or a set: an extension that wraps an array."""
    size = _EXT_HEADER_BYTES.get(encoded[0])
    return size is not None and encoded[size - 1] in COLLECTION_CODES.values()


def _whole_max_bytes(encoded: bytes) -> int:
    """Lists are split early, so that an element is the same piece in every list that holds it."""
    if encoded[0] in _MAP_HEADER_BYTES:
        return _WHOLE_MAP_MAX_BYTES
    if encoded[0] in _ARRAY_HEADER_BYTES or _is_collection(encoded):
        return _LITERAL_MAX_BYTES
    return _TEXT.max_bytes
