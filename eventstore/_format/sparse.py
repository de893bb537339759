"""Decoding a large value without the items that an earlier value had.

A list that grew over 1,000 versions is stored once, but decoding each version would still cost half
a million items. So this walks a value's parts, and remembers what each piece came to: so many items
of a list or a map. When the piece comes again, those items are counted and not decoded.

``split`` cuts between items, with two exceptions. Small items are joined and cut anywhere, so a
piece can end inside one; those bytes are *carried* to the next piece, and a piece comes to the same
items only after the same carry. And a long text is cut into pieces that mean nothing alone, so it
is skipped only if all of them are the same.

This relies on how ``split`` cuts, as no other reader does. For a tree of another shape it raises
one of ``DECODING_FAILURES``, and the caller joins that value the usual way.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from eventstore._format.item_bounds import BYTES, MAP, Header, bare_header, whole_items
from eventstore._format.pieces import Piece
from eventstore._format.split import LITERAL
from eventstore._format.values import ARRAY, decode, header

_SHORT_ITEMS = 64
_MAX_CARRY_BYTES = 128
_MAX_REMEMBERED = 200_000
_MAX_HEAD_BYTES = 12
_IS_LITERAL = LITERAL[0]


class SparseList(dict[int, Any]):
    """Some items of a long list, by their positions."""

    def __init__(self, items: Iterable[tuple[int, Any]] = ()) -> None:
        super().__init__(items)


class _Items:
    """A list or a map that is being read."""

    __slots__ = ("carry", "count", "found", "is_map", "key", "length")

    def __init__(self, kind: int, length: int) -> None:
        self.is_map = kind == MAP
        self.length = length
        self.count = 0
        self.carry = b""
        self.key: Any = None
        is_short = length <= _SHORT_ITEMS
        self.found: Any = {} if self.is_map else [None] * length if is_short else SparseList()

    def add(self, items: Iterable[Any]) -> None:
        found, count = self.found, self.count
        for item in items:
            if not self.is_map:
                found[count] = item
            elif count & 1:
                found[self.key] = item
            else:
                self.key, found[item] = item, None
            count += 1
        self.count = count

    def feed(self, encoded: bytes) -> None:
        encoded = self.carry + encoded
        count, end = (_whole_short if len(encoded) <= _MAX_CARRY_BYTES else whole_items)(encoded)
        self.carry = encoded[end:]
        if not encoded or len(self.carry) > _MAX_CARRY_BYTES:
            raise ValueError("a part is empty, or a large item is cut")
        self.add(decode(header(ARRAY, count) + encoded[:end]))


class SparseDecoder:
    """What it has met is remembered by stream, up to a bound. Forgetting only costs time.

    ``piece`` gives a piece of the current stream, and ``join`` the bytes that some parts stand for.
    """

    def __init__(
        self, piece: Callable[[bytes], Piece], join: Callable[[list[bytes], int], bytes]
    ) -> None:
        self._piece = piece
        self._join = join
        self._stream_id = b""
        self.met: dict[bytes, Any] = {}
        """By stream and part: what a piece of items came to, or the size of a piece of text.

        A whole text is there by all of its parts.
        """

    def decode(self, stream_id: bytes, root: list[bytes]) -> Any:
        if len(self.met) > _MAX_REMEMBERED:
            self.met = dict(islice(self.met.items(), len(self.met) // 2, None))
        self._stream_id = stream_id
        if root[0][0] != _IS_LITERAL:  # a long list of parts is itself a piece
            root = list(self._piece(root[0]))  # type: ignore[arg-type]
        parts = iter(root)
        if (announced := _announced(head := next(parts))) is None:
            raise ValueError("a value does not begin with a header")
        return self._value(head, announced, parts, announced[1] <= _SHORT_ITEMS)

    def _value(self, head: bytes, announced: Header, parts: Iterator[bytes], is_top: bool) -> Any:
        if announced[0] == BYTES:
            return self._text(head, announced[1], parts)
        self._fill(items := _Items(*announced), parts, is_top)
        if items.count != items.length or items.carry:
            raise ValueError("the items do not add up")
        return items.found

    def _fill(self, items: _Items, parts: Iterator[bytes], is_top: bool) -> None:
        for part in parts:
            if part[0] != _IS_LITERAL:
                self._take(items, part, is_top)
            elif len(part) > _MAX_HEAD_BYTES or items.carry or not (announced := _announced(part)):
                items.feed(part[1:])
            elif items.is_map and not items.count & 1:
                raise ValueError("a key is large")
            else:
                items.add((self._value(part, announced, parts, False),))
            if items.count >= items.length:
                return

    def _take(self, items: _Items, part: bytes, is_top: bool) -> None:
        key, count = self._stream_id + part, items.count
        before = items.carry, items.is_map and 1 + (count & 1)
        if type(known := self.met.get(key)) is tuple and known[0] == before:
            is_large_item = known[1] == 1 and not items.carry and not known[2]
            if is_large_item or not is_top:
                _, added, items.carry, items.key = known
                items.count += added
                return
        piece = self._piece(part)
        if isinstance(piece, bytes):
            items.feed(piece)
        else:
            self._fill(items, iter(piece), is_top)
        if items.count == count and items.carry == before[0]:
            raise ValueError("a piece holds nothing")
        self.met[key] = before, items.count - count, items.carry, items.key

    def _text(self, head: bytes, size: int, parts: Iterator[bytes]) -> Any:
        own, done = [head], 0
        for part in parts:
            own.append(part)
            if (done := done + self._size_of(part)) >= size:
                break
        if (key := self._stream_id + b"".join(own)) in self.met:
            return None
        self.met[key] = None
        return decode(self._join(own, len(head) - 1 + size))

    def _size_of(self, part: bytes) -> int:
        if part[0] == _IS_LITERAL:
            return len(part) - 1
        if type(size := self.met.get(key := self._stream_id + part)) is not int:
            piece = self._piece(part)
            size = len(piece) if isinstance(piece, bytes) else sum(map(self._size_of, piece))
            self.met[key] = size
        return size


@lru_cache(maxsize=1024)
def _announced(literal: bytes) -> Header | None:
    return bare_header(literal[1:])


_whole_short = lru_cache(maxsize=1024)(whole_items)  # a value's keys come again in each version
