"""Storing and gathering the pieces of large values.

A piece is keyed by its stream and its hash, so sharing stops at the stream's edge. Where a node is
stored, so is everything below it: a writer need not look past a node that it finds.
"""

from __future__ import annotations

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
from eventstore._format.split import NODE, Tree
from eventstore._format.values import MAX_VALUE_BYTES
from eventstore.backends import PIECES, Reader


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
                    level += references(parts_of_node(content))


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
