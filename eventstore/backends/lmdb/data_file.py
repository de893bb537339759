"""The bytes of LMDB's ``data.mdb``, read without LMDB, which trusts them.

Pages 0 and 1 are the meta pages: commit N writes its id and its roots to page N % 2. There are two
roots. The main tree leads to the tables, and the free tree lists by commit the pages that it freed.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Callable
from typing import IO, NamedTuple

from eventstore._errors import CorruptionError
from eventstore._os import native

WORD = struct.Struct("N")
HEADER = struct.Struct("N2xHHH")  # number, kind, and the start and the end of the unused space
OVERFLOW_HEADER = struct.Struct("N2xHI")  # number, kind, and the count of pages
NODE = struct.Struct("IHH")  # size of the value (in a branch, the child), flags, size of the key
TREE = struct.Struct("IHH5N")

BRANCH, LEAF, OVERFLOW = 1, 2, 4
META_PAGES = 2
NO_PAGE = (1 << 8 * WORD.size) - 1

TREES_START = HEADER.size + struct.calcsize("IIPN")
TREES_END = TREES_START + 2 * TREE.size
_TAIL = struct.Struct("NN")
_PAST_MOST_FILES = 1 << 31
_PAGE_SIZES = [1 << bits for bits in range(9, 17)]


class Tree(NamedTuple):
    flags: int
    depth: int
    root: int

    @classmethod
    def parse(cls, content: bytes, start: int) -> Tree:
        _, flags, depth, *_, root = TREE.unpack_from(content, start)
        return cls(flags, depth, root)


class Meta(NamedTuple):
    id: int
    number: int
    last_page: int
    free: Tree
    main: Tree
    content: bytes


class Page(NamedTuple):
    number: int
    content: bytes
    is_leaf: bool
    nodes: list[int]
    """Where each starts, in order of key."""
    unused_end: int

    def key(self, node: int) -> bytes:
        return self.content[node + NODE.size : self.after_key(node)]

    def after_key(self, node: int) -> int:
        return node + NODE.size + int(NODE.unpack_from(self.content, node)[2])

    def child(self, node: int) -> int:
        low, high, _ = NODE.unpack_from(self.content, node)
        return int(low | high << 32)


class Unsound(Exception):
    """Its argument says what is wrong with the file."""


def on_file(path: str, work: Callable[[DataFile], None], mode: str = "rb") -> None:
    """Unlike ``lock.mdb``, the file bears no locks that closing a descriptor would drop."""
    with open(path, mode, buffering=0) as file:
        try:
            work(DataFile(file))
        except Unsound as flaw:
            raise CorruptionError(f"in {path}, {flaw}") from None


class DataFile:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.page_bytes: int = TREE.unpack(self.read(TREES_START, TREE.size))[0]
        if self.page_bytes not in _PAGE_SIZES:
            raise Unsound("the size of a page is wrong")

    def size_bytes(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def read(self, start: int, size_bytes: int) -> bytes:
        if start >= _PAST_MOST_FILES and start >= self.size_bytes():  # a seek there can fail
            raise Unsound("the end is cut off")
        self._file.seek(start)
        if len(content := self._file.read(size_bytes)) < size_bytes:
            raise Unsound("the end is cut off")
        return content

    def write_durably(self, start: int, content: bytes) -> None:
        self._file.seek(start)
        while content:
            content = content[self._file.write(content) :]
        native.flush(self._file.fileno())

    def metas(self) -> list[Meta]:
        """The older by its id, and then the one that LMDB chooses."""
        return sorted(map(self._meta, range(META_PAGES)))

    def _meta(self, number: int) -> Meta:
        content = self.read(number * self.page_bytes, TREES_END + _TAIL.size)
        free, main = (Tree.parse(content, TREES_START + n * TREE.size) for n in range(2))
        last_page, id = _TAIL.unpack_from(content, TREES_END)
        return Meta(id, number, last_page, free, main, content)

    def page(self, number: int) -> Page:
        """A branch or a leaf that is not empty, and in which each node's header can be read."""
        content = self.read(number * self.page_bytes, self.page_bytes)
        own_number, kind, start, end = HEADER.unpack_from(content)
        if own_number == number and kind in (BRANCH, LEAF) and HEADER.size + 2 <= start <= end:
            nodes = memoryview(content).cast("H")[HEADER.size // 2 : start // 2].tolist()
            if start % 2 == 0 and max(nodes) <= self.page_bytes - NODE.size:
                return Page(number, content, kind == LEAF, nodes, end)
        raise Unsound(f"page {number} has a wrong header")
