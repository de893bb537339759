"""Storing and gathering the pieces of large values.

A piece is keyed by its stream and its hash, so sharing stops at the stream's edge. Where a node is
stored, so is everything below it: a writer need not look past a node that it finds.
"""

from __future__ import annotations

from collections.abc import Iterable

import msgspec

from eventstore._errors import CorruptionError
from eventstore._format.compression import compress, decompress
from eventstore._format.split import LEAF, LITERAL, NODE, Tree, reference
from eventstore._format.values import MAX_VALUE_BYTES
from eventstore.backends import PIECES, Reader

_MAX_PIECE_BYTES = 1 << 16
_CACHE_ENTRY_BYTES = 200  # what Python spends on an entry beyond its content

Piece = bytes | list[bytes]  # a leaf's content; a node's parts, or all that they stand for

_parts = msgspec.msgpack.Decoder(list[bytes]).decode


class PieceCache:
    """Pieces already checked. It is emptied when full: what is in use soon comes back."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.clear()

    def clear(self) -> None:
        self.pieces: dict[bytes, Piece] = {}
        self.size_bytes = 0

    def add(self, part: bytes, piece: Piece, size_bytes: int) -> None:
        self.pieces[part] = piece
        self.size_bytes += size_bytes + _CACHE_ENTRY_BYTES
        if self.size_bytes > self.max_bytes:
            self.clear()


def references(parts: Iterable[bytes]) -> list[bytes]:
    return [part for part in parts if not part.startswith(LITERAL)]


def find_new(txn: Reader, stream_id: bytes, tree: Tree, new: dict[bytes, bytes]) -> None:
    """Add to ``new``, ready to be put, each piece of ``tree`` that the stream does not have."""
    level = references(tree.root)
    while keys := list({stream_id + part for part in level}.difference(new)):
        level = []
        for key, stored in zip(keys, txn.get_many(PIECES, keys), strict=True):
            if stored is None:
                part = key[len(stream_id) :]
                new[key] = compress(content := tree.piece(part))
                if part.startswith(NODE):
                    level += references(_parts(content))


def open_piece(part: bytes, stored: bytes | None) -> tuple[Piece, int]:
    """A stored piece, checked against the part that names it, and its size."""
    if stored is None:
        raise CorruptionError("a piece of a value is missing")
    content = decompress(stored, _MAX_PIECE_BYTES)
    if not content or reference(part[:1], content) != part:
        raise CorruptionError("a piece of a value does not match its hash")
    if part.startswith(LEAF):
        return content, len(content)
    try:
        return _parts(content), len(content)
    except msgspec.MsgspecError as error:
        raise CorruptionError("a piece of a value cannot be decoded") from error


def gather(txn: Reader, stream_id: bytes, root: list[bytes], size: int, cache: PieceCache) -> bytes:
    """The encoding that ``root`` stands for, in one request for each level of the tree."""
    if size > MAX_VALUE_BYTES:
        raise _wrong_size()
    pieces: dict[bytes, Piece] = {}
    level = references(root)
    bytes_left = 2 * size  # no true tree's leaves, with a quarter of its nodes, come near it
    while level:
        wanted = set(level).difference(pieces)
        cached = cache.pieces  # never shrinks: emptying the cache replaces the dict
        missing = [part for part in wanted if part not in cached]
        pieces.update({part: cached[part] for part in wanted.difference(missing)})
        found = txn.get_many(PIECES, [stream_id + part for part in missing]) if missing else []
        for part, stored in zip(missing, found, strict=True):
            piece, piece_size = open_piece(part, stored)
            bytes_left -= piece_size if type(piece) is bytes else piece_size // 4
            if bytes_left < 0:
                raise _wrong_size()
            pieces[part] = piece
            cache.add(part, piece, piece_size)
        nodes = [piece for part in wanted if type(piece := pieces[part]) is list]
        level = references(part for node in nodes for part in node)
    stretches, walked = _walk(root, pieces, size)
    if len(root) > 1:  # a lone node is new with each version, but these the next will have too
        for part in walked.keys() & root:
            first, past, node_size = walked[part]
            cache.add(part, b"".join(stretches[first:past]), node_size)
    return b"".join(stretches)


def _walk(
    root: list[bytes], pieces: dict[bytes, Piece], size: int
) -> tuple[list[bytes], dict[bytes, tuple[int, int, int]]]:
    """The stretches of the encoding, and for each node the range of its own, and their size.

    Nodes can name one another many times over, so each is walked once, and then copied.
    """
    stretches: list[bytes] = []  # none is empty, so the size also bounds the work of copying
    walked: dict[bytes, tuple[int, int, int]] = {}
    stack = [(b"", 0, 0, iter(root))]
    done = 0
    while stack:
        node, start, done_before, parts = stack[-1]
        for part in parts:
            piece = pieces.get(part)
            if piece is None:
                piece = part[1:]
            elif isinstance(piece, list):
                if part not in walked:
                    stack.append((part, len(stretches), done, iter(piece)))
                    break
                first, past, node_size = walked[part]
                if done + node_size > size:
                    raise _wrong_size()
                piece = b"".join(stretches[first:past])
            if piece:
                stretches.append(piece)
                done += len(piece)
        else:
            walked[node] = start, len(stretches), done - done_before
            stack.pop()
    if done != size:
        raise _wrong_size()
    return stretches, walked


def _wrong_size() -> CorruptionError:
    return CorruptionError("a value's pieces do not add up to its size")
