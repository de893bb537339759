"""Notes, and the log's record of each worktree's files, as upkeep and the tools see them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from eventstore import Event, Store, stream_parts
from eventstore_projections._keys import worktree
from eventstore_projections._kit.deadlines import EXPIRED
from eventstore_projections._kit.kind import Kind, Pruner, Selection, Selector
from eventstore_projections._sessions.ledger import progress_file
from eventstore_projections._sessions.notes import note_stream


class NoteKind(Kind):
    name, plural = "note", "notes"
    roots = ("$note",)
    selectors = (Selector("note", "A note, a decision or a next step, by its id."),)
    has_versions = False

    def select(self, store: Store, given: dict[str, Any]) -> Selection:
        stream = note_stream(given["note"])
        traces = ["its line, in git and, outside a project, in the ledger's recorded text"]
        return Selection([stream] if store.version(stream) else [], traces=traces)


class WorktreeKind(Kind):
    name, plural = "worktree", "worktrees"
    roots = ("$worktree",)

    def name_of(self, stream: str) -> str:
        return "PROGRESS.md" if stream.startswith(progress_file.SEEN_PREFIX) else ""

    def content(self, store: Store, event: Event) -> tuple[Any, Any]:
        """Only what others wrote is text. Our lines are found in their sessions and notes."""
        lines = event.data if event.type == progress_file.SEEN else ()
        return [line for line in lines if isinstance(line, str)], {}

    def prune(self, pruner: Pruner, limits: dict[str, Any]) -> None:
        pruner.prune(EXPIRED, _spent(pruner.store))


def _spent(store: Store) -> Iterator[int]:
    """What later events have replaced. The versions on both sides of a loss stay."""
    for stream in store.streams(worktree.SEEN_PREFIX):
        yield from (offset for offset, _ in pairwise(store.offsets(stream)))
    for stream in store.streams(progress_file.SEEN_PREFIX):
        last = 0
        for old, new in pairwise(store.read(stream, data=False)):
            last = new.offset
            if old.meta["extends"] and new.meta["extends"]:
                yield old.offset
        yield from store.offsets(progress_file.DUE_PREFIX + stream_parts(stream)[1], until=last)
