"""Whether LMDB chooses the right meta page. It takes the one with the higher id, unchecked.

A wrong choice undoes the last commit, and leaves a store that is otherwise whole. So the ids must
be consecutive. They still are if one has changed by two, but there is a second witness: each commit
frees a page, so its id is also the last key of its free tree.

A commit that is under way can look like damage. Only the write lock's holder can be sure.
"""

from __future__ import annotations

import contextlib

from eventstore._diagnostics import diagnose
from eventstore.backends.lmdb.data_file import (
    NO_PAGE,
    TREES_END,
    TREES_START,
    WORD,
    DataFile,
    Meta,
    Unsound,
)

_MAX_DEPTH = 32


def check_choice(file: DataFile) -> None:
    """Raise for what only damage explains. It reads a few pages, whatever the file's size."""
    older, newer = metas = file.metas()
    if newer.id != older.id + 1 or newer.id % 2 != newer.number:
        flaw = f"the meta pages have the ids {older.id} and {newer.id}, so a commit may be undone"
    elif _is_passed_over(file, older, newer) and not _may_have_failed(file, older, newer):
        flaw = "a wrong id in a meta page has undone the last commit"
    else:
        return
    if file.metas() == metas:  # or else a writer has moved on
        raise Unsound(flaw)


def check_last_commit(file: DataFile) -> None:
    """Raise also for the one damage that looks just like a commit that failed."""
    check_choice(file)
    if _is_passed_over(file, *file.metas()):
        raise Unsound("the last commit is undone, by damage or because the disk failed during it")


def undo_failed_commit(file: DataFile) -> None:
    """Make sure that a commit which failed stays undone. The caller holds the write lock.

    If the write of a meta page fails, LMDB puts the old id back, but neither the old roots nor
    durably. The disk may keep the new id, over pages that the next commit reuses. After a failed
    sync Linux counts a page as written, so it takes a write to send it again.
    """
    older, newer = file.metas()
    content = bytearray(older.content)
    if _is_passed_over(file, older, newer) and _may_have_failed(file, older, newer):
        content[TREES_START:TREES_END] = newer.content[TREES_START:TREES_END]
        diagnose("warning", "recovered", what="a commit that did not take effect")
    file.write_durably(older.number * file.page_bytes, bytes(content))


def _is_passed_over(file: DataFile, older: Meta, newer: Meta) -> bool:
    made_by = _commit_of(file, newer)
    return made_by is not None and _commit_of(file, older) == made_by + 1


def _may_have_failed(file: DataFile, older: Meta, newer: Meta) -> bool:
    """A failed commit leaves its roots beside the id and the last page that were there."""
    is_as_before = older.id == newer.id - 1 and older.last_page <= newer.last_page
    return is_as_before and _commit_of(file, newer) == newer.id


def _commit_of(file: DataFile, meta: Meta) -> int | None:
    """The id of the commit that wrote these roots, unless damage hides it."""
    if (number := meta.free.root) == NO_PAGE:
        return 1  # the first has nothing to free
    with contextlib.suppress(Unsound):
        for _ in range(_MAX_DEPTH):
            page = file.page(number)
            if page.is_leaf:
                key = page.key(page.nodes[-1])
                return WORD.unpack(key)[0] if len(key) == WORD.size else None
            number = page.child(page.nodes[-1])
    return None
