"""Accounting for every page of a data file, and for every byte of those that hold keys.

This finds the damage that changes no answer yet: a page that is listed as free while it is in use,
or space that a page's header calls unused. A later write would put something else there.

The caller keeps the pages from being reused, by a read transaction or the write lock.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator

from eventstore.backends.lmdb.data_file import (
    META_PAGES,
    NO_PAGE,
    NODE,
    OVERFLOW,
    OVERFLOW_HEADER,
    TREE,
    WORD,
    DataFile,
    Page,
    Tree,
    Unsound,
)

_OVERFLOWS, _IS_TABLE = 1, 2  # a node's flags
_INTEGER_KEYS = 8  # a tree's
_MAX_UNWRITTEN_PAGES = 1 << 20


def check_every_page(file: DataFile) -> None:
    """Raise unless each is sound, and is either in use once or free once."""
    _PageCheck(file).run()


class _PageCheck:
    def __init__(self, file: DataFile) -> None:
        self._file = file
        self._meta = file.metas()[-1]
        self._written_pages = file.size_bytes() // file.page_bytes
        if self._meta.last_page > 2 * self._written_pages + _MAX_UNWRITTEN_PAGES:
            raise Unsound("the end is cut off")
        self._is_counted = bytearray(self._meta.last_page + 1)

    def run(self) -> None:
        self._count(0, META_PAGES)
        for table in list(self._tables()):
            for _ in self._pages(table):
                pass
        self._count_free_pages()
        if (missed := self._is_counted.find(0)) >= 0:
            raise Unsound(f"page {missed} is neither in use nor free")

    def _count(self, first: int, count: int = 1) -> None:
        if first + count > len(self._is_counted):
            raise Unsound(f"page {first} is past the last")
        if 1 in self._is_counted[first : first + count]:
            raise Unsound(f"page {first} is in use or free twice, so a write could destroy it")
        self._is_counted[first : first + count] = b"\x01" * count

    def _tables(self) -> Iterator[Tree]:
        for _, page in self._pages(self._meta.main, node_flags=_IS_TABLE):
            for node in page.nodes if page.is_leaf else ():
                if len(value := self._value(page, node)) == TREE.size:
                    yield Tree.parse(value, 0)

    def _count_free_pages(self) -> None:
        order = [(0, True)]  # a branch's key comes before an equal one in a leaf
        for bound, page in self._pages(self._meta.free, tree_flags=_INTEGER_KEYS):
            if bound:
                order.append((_words(bound)[0], False))
            for node in page.nodes if page.is_leaf else ():
                order.append((_words(page.key(node))[0], True))
                count, *numbers = _words(self._value(page, node))
                for number in numbers[:count]:
                    self._count(number)
                if count > len(numbers):
                    raise Unsound(f"a list of free pages in page {page.number} is cut short")
        if not all(map(operator.lt, order, [*order[1:], (self._meta.id + 1, False)])):
            raise Unsound("the lists of free pages are out of order")

    def _pages(
        self, tree: Tree, *, tree_flags: int = 0, node_flags: int = _OVERFLOWS
    ) -> Iterator[tuple[bytes, Page]]:
        """Each page, counted and checked, after the least key that its parent gives it."""
        if tree.flags != tree_flags or (tree.root == NO_PAGE) != (tree.depth == 0):
            raise Unsound(f"the tree at page {tree.root} is described wrongly")
        ahead = [(b"", tree.root, tree.depth)] if tree.depth else []
        while ahead:
            bound, number, depth = ahead.pop()
            self._count(number)
            page = self._file.page(number)
            if page.is_leaf != (depth == 1) or not self._is_packed(page, node_flags):
                raise Unsound(f"page {number} is unsound")
            yield bound, page
            if not page.is_leaf:
                first, *others = page.nodes  # the first's key means nothing
                ahead += [(page.key(n), page.child(n), depth - 1) for n in reversed(others)]
                ahead.append((b"", page.child(first), depth - 1))

    def _is_packed(self, page: Page, node_flags: int) -> bool:
        """Whether the nodes fill it from the unused space on. Counts what overflows from them."""
        content, end, is_leaf = page.content, page.unused_end, page.is_leaf
        overflowing = []
        for node in sorted(page.nodes):
            size, flags, key_size = NODE.unpack_from(content, node)
            if node != end or (is_leaf and flags not in (0, node_flags)):
                return False
            if not is_leaf:
                size = 0
            elif flags == _OVERFLOWS:
                overflowing.append((node + NODE.size + key_size, size))
                size = WORD.size
            end += (NODE.size + key_size + size + 1) & ~1
        if end != len(content):
            return False
        for place, size in overflowing:
            self._count_overflow(WORD.unpack_from(content, place)[0], size)
        return True

    def _count_overflow(self, first: int, size_bytes: int) -> None:
        page_bytes = self._file.page_bytes
        header = self._file.read(first * page_bytes, OVERFLOW_HEADER.size)
        number, kind, count = OVERFLOW_HEADER.unpack(header)
        if (number, kind) != (first, OVERFLOW) or count * page_bytes < len(header) + size_bytes:
            raise Unsound(f"page {first} has a wrong header")
        self._count(first, count)
        if first + count > self._written_pages:
            raise Unsound("the end is cut off")

    def _value(self, page: Page, node: int) -> bytes:
        size, flags, _ = NODE.unpack_from(page.content, node)
        start = page.after_key(node)
        if flags != _OVERFLOWS:
            return page.content[start : start + size]
        (first,) = WORD.unpack_from(page.content, start)
        return self._file.read(first * self._file.page_bytes + OVERFLOW_HEADER.size, size)


def _words(content: bytes) -> list[int]:
    if not content or len(content) % WORD.size:
        raise Unsound("a list of free pages is malformed")
    return [word for (word,) in WORD.iter_unpack(content)]
