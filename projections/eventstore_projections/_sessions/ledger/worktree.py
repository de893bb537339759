"""The ledger in a project: a worktree's two files, and the log that follows them."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress

from eventstore import InvalidInputError, Store
from eventstore_projections._keys.worktree import WorktreeState
from eventstore_projections._kit.project import Project, is_same_location
from eventstore_projections._sessions import index, places
from eventstore_projections._sessions.ledger import text as texts
from eventstore_projections._sessions.ledger.contents import split_lines
from eventstore_projections._sessions.ledger.finding import LedgerFinding
from eventstore_projections._sessions.ledger.importing import LedgerImport
from eventstore_projections._sessions.ledger.overwritten import Version
from eventstore_projections._sessions.ledger.progress_file import ProgressFile
from eventstore_projections._sessions.ledger.state_file import last_session
from eventstore_projections._sessions.line import parse_line
from eventstore_projections._sessions.notes import Note


class WorktreeLedger:
    def __init__(self, store: Store, project: Project) -> None:
        self._store, self._project = store, project
        self.progress = ProgressFile(store, project)
        self._state = WorktreeState(store, project)

    def is_the_stores(self) -> bool:
        location = self._store.location
        return is_same_location(self._project.location, location) or self.progress.is_known()

    def text(self) -> str:
        return "".join(line + "\n" for line in self.lines())

    def lines(self) -> list[str]:
        return self.progress.lines()

    def earlier_versions(self) -> Iterator[Version]:
        return self.progress.earlier_versions()

    def record(self) -> None:
        try:
            self.progress.record()
        finally:
            self._state.record()

    def update(self) -> None:
        """If one file cannot be understood, the other is still brought up to date."""
        end = None
        try:
            end = self.progress.update()
        finally:
            self._state.update(last_session(end) if end else None)
        places.follow(self._store)

    def before_end(self) -> None:
        with suppress(InvalidInputError):  # the update raises it, once the result is safe
            self._state.record()

    after_end = update

    def add(self, note: Note) -> None:
        if end := self.progress.update(note):
            with suppress(
                InvalidInputError
            ):  # the note is written, and must not seem to have failed
                self._state.update(last_session(end))
        places.follow(self._store)

    def rewrite(self, change: Callable[[str], str]) -> None:
        self.progress.rewrite(change)

    def import_text(self, text: str, source: str) -> LedgerImport:
        def with_theirs(own: str) -> str:
            newline = texts.newline_of(own)
            return texts.join(texts.merge_lines(texts.split(own), texts.split(text), newline))

        head, before = self._store.head, Counter(self.lines())
        if source == os.path.realpath(self.progress.path):
            self.progress.record()
        else:
            self.rewrite(with_theirs)
        added = Counter(split_lines(self.text())) - before
        sessions = index.ends(self._store, head, self._store.head)
        return LedgerImport(len(sessions), sum(n for it, n in added.items() if not parse_line(it)))

    def check_progress(self, name: str) -> Iterator[LedgerFinding]:
        yield from (LedgerFinding(name, *fault) for fault in self.progress.faults())
        yield from (LedgerFinding(name, None, "missing", it) for it in self.progress.due_lines())
        if not self.progress.is_recorded():
            yield LedgerFinding(name, None, "edited", "the file has changed")

    def check_state(self, name: str) -> Iterator[LedgerFinding]:
        is_behind = self._state.is_behind()  # raises if it cannot be read
        if not self._state.look().is_recorded:
            yield LedgerFinding(name, None, "edited", "the file has changed")
        elif is_behind:
            yield LedgerFinding(name, None, "behind", "the log has a newer state")
