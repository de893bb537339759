"""Storing and gathering the pieces of large values.

A piece is keyed by its stream and its hash, so sharing stops at the stream's edge. Where a node is
stored, so is everything below it: a writer need not look past a node that it finds.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from eventstore._cache import CacheSection
from eventstore._format.compression import compress
from eventstore._format.pieces import (
    Piece,
    expand,
    open_piece,
    parts_of_node,
    references,
    wrong_size,
)
from eventstore._format.records import Body
from eventstore._format.rows import STREAM_ID_BYTES, name_id
from eventstore._format.split import INLINE_MAX_BYTES, NODE, Tree
from eventstore._format.values import MAX_VALUE_BYTES
from eventstore.backends import PIECES, Reader

_MAX_PREFETCH_BYTES = 8 * 1024 * 1024
_MAX_GUESSED = 64


def find_new(
    missing: Callable[[list[bytes]], list[bytes]], trees: Iterable[tuple[bytes, Tree]]
) -> dict[bytes, bytes]:
    """Ready to be put, each piece of these trees that its stream does not have."""
    new: dict[bytes, bytes] = {}
    level = {id + part: tree for id, tree in trees for part in references(tree.root)}
    while wanted := {key: tree for key, tree in level.items() if key not in new}:
        level = {}
        for key in missing([*wanted]):
            id, part, tree = key[:STREAM_ID_BYTES], key[STREAM_ID_BYTES:], wanted[key]
            new[key] = compress(content := tree.piece(part))
            if part.startswith(NODE):
                level |= {id + below: tree for below in references(parts_of_node(content))}
    return new


def likely_asked(stream_id: bytes, tree: Tree) -> list[bytes]:
    """The keys that ``find_new`` asks about, if just the pieces that were cut afresh are new."""
    parts = [*references(tree.root)]
    for part in parts:
        if part.startswith(NODE) and part in tree.pieces and len(parts) < _MAX_GUESSED:
            parts += references(parts_of_node(tree.pieces[part]))
    return [stream_id + part for part in parts]


def prefetch(bodies: Iterable[Body], cache: CacheSection[Piece], txn: Reader) -> None:
    """Cache the pieces of many values, in one request for each level of their trees."""
    level, room = set[bytes](), _MAX_PREFETCH_BYTES
    for body in bodies:
        if INLINE_MAX_BYTES < body.size <= room:
            room -= body.size
            level.update(map(name_id(body.stream).__add__, references(body.value)))
    room = 2 * _MAX_PREFETCH_BYTES
    while keys := [key for key in level if cache.get(key[STREAM_ID_BYTES:]) is None]:
        level = set()
        for key, stored in zip(keys, txn.get_many(PIECES, keys), strict=True):
            piece, size = open_piece(part := key[STREAM_ID_BYTES:], stored)
            if (room := room - size) < 0:
                return
            cache.put(part, piece, size)
            if isinstance(piece, list):
                level.update(map(key[:STREAM_ID_BYTES].__add__, references(piece)))


def gather(
    txn: Reader, stream_id: bytes, root: list[bytes], size: int, cache: CacheSection[Piece]
) -> bytes:
    """The encoding that ``root`` stands for, in one request for each level of the tree."""
    if size > MAX_VALUE_BYTES:
        raise wrong_size()
    pieces: dict[bytes, Piece] = {}
    level = references(root)
    bytes_left = 2 * size  # bounds the work on a forged tree; a valid one stays far below
    while level:
        wanted = set(level).difference(pieces)
        pieces.update({part: known for part in wanted if (known := cache.get(part)) is not None})
        missing = [part for part in wanted if part not in pieces]
        found = txn.get_many(PIECES, [stream_id + part for part in missing]) if missing else []
        for part, stored in zip(missing, found, strict=True):
            piece, piece_size = open_piece(part, stored)
            bytes_left -= piece_size if type(piece) is bytes else piece_size // 4
            if bytes_left < 0:
                raise wrong_size()
            pieces[part] = piece
            cache.put(part, piece, piece_size)
        nodes = [piece for part in wanted if type(piece := pieces[part]) is list]
        level = references(part for node in nodes for part in node)
    stretches, walked = expand(root, pieces, size)
    if len(root) > 1:  # a lone node is new with each version, but these the next will have too
        for part in walked.keys() & root:
            first, past, node_size = walked[part]
            cache.put(part, b"".join(stretches[first:past]), node_size)
    return b"".join(stretches)
