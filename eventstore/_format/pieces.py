"""Checking the pieces of a large value, and joining them again. ``split`` makes them."""

from __future__ import annotations

from collections.abc import Iterable

import msgspec

from eventstore._errors import CorruptionError
from eventstore._format.compression import decompress
from eventstore._format.split import LEAF, LITERAL, reference

_MAX_PIECE_BYTES = 1 << 16

Piece = bytes | list[bytes]  # a leaf's content; a node's parts, or all that they stand for

parts_of_node = msgspec.msgpack.Decoder(list[bytes]).decode


def references(parts: Iterable[bytes]) -> list[bytes]:
    return [part for part in parts if not part.startswith(LITERAL)]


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
        return parts_of_node(content), len(content)
    except msgspec.MsgspecError as error:
        raise CorruptionError("a piece of a value cannot be decoded") from error


def expand(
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
                    raise wrong_size()
                piece = b"".join(stretches[first:past])
            if piece:
                stretches.append(piece)
                done += len(piece)
        else:
            walked[node] = start, len(stretches), done - done_before
            stack.pop()
    if done != size:
        raise wrong_size()
    return stretches, walked


def wrong_size() -> CorruptionError:
    return CorruptionError("a value's pieces do not add up to its size")
