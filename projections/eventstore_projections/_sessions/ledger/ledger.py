"""The ledger: ``PROGRESS.md`` and ``STATE.json``.

Outside a project the files follow the log (``projected``). In one, git has a say in them, and the
log follows the files (``worktree``).
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

from eventstore import Store
from eventstore_projections._aio_types import LedgerAio
from eventstore_projections._errors import FileContentError, StateError
from eventstore_projections._kit.arguments import check_store
from eventstore_projections._kit.attribution import project_of
from eventstore_projections._kit.project import Project, is_same_location
from eventstore_projections._kit.text_files import FilePath, check_is_merged, problem, read_text
from eventstore_projections._sessions.ledger.contents import Contents
from eventstore_projections._sessions.ledger.finding import LedgerFinding
from eventstore_projections._sessions.ledger.importing import LedgerImport
from eventstore_projections._sessions.ledger.overwritten import Overwritten, losses, restored
from eventstore_projections._sessions.ledger.projected import ProjectedLedger
from eventstore_projections._sessions.ledger.worktree import WorktreeLedger
from eventstore_projections._sessions.notes import CLOSED, Note, NoteKind, new_note


def project_at(store: Store | None, directory: FilePath) -> Project | None:
    """The project whose ledger a folder means: its own, its root, or the working directory."""
    if os.fspath(directory) == "." and store is not None and (project := project_of(store)):
        return project
    project = Project.find(directory)
    meant = (project.directory, project.root, ".") if project else ()
    return project if any(is_same_location(str(directory), str(it)) for it in meant) else None


class Ledger:
    """A store's ledger, and its two files in ``directory``. In a project, ``.`` means its own."""

    def __init__(self, store: Store, directory: FilePath = ".") -> None:
        self.store = check_store(store)
        self._project = project = project_at(store, directory)
        self.directory = project.directory if project else Path(directory).absolute()
        self._files = (
            WorktreeLedger(store, project) if project else ProjectedLedger(store, self.directory)
        )

    @property
    def aio(self) -> LedgerAio:
        """The same methods for asyncio."""
        return LedgerAio(self)

    def text(self) -> str:
        """The ledger as the log has it, with others' text in place. Lines end in ``\\n``.

        In a project it is that of the branch: the file, and any line that is still due in it.
        """
        return self._own_files().text()

    def _own_files(self) -> WorktreeLedger | ProjectedLedger:
        """A store that is only looked at from within a project has a ledger of its own."""
        files = self._files
        if isinstance(files, WorktreeLedger) and not files.is_the_stores():
            return ProjectedLedger(self.store, self.directory)
        return files

    # Updating

    def update(self, *, files: bool = True) -> None:
        """Take what others wrote into the log, and bring both files up to date.

        A file that cannot be understood raises ``FileContentError``, and is not changed. With
        ``files=False`` a project's are only taken in, and outside one nothing is done.
        """
        if files:
            self._files.update()
        else:
            self._files.record()

    @contextmanager
    def _around_end(self) -> Iterator[None]:
        """Edits go in before a session's end, since they are part of what it leaves behind."""
        self._files.before_end()
        yield
        self._files.after_end()

    # Notes

    def note(self, text: str, kind: NoteKind = "note") -> Note:
        """Write a note, a ``decision`` or a ``next`` step: an event, and a line in the file."""
        note = new_note(self.store, text, kind)
        self._files.add(note)
        return note

    def notes(self) -> list[Note]:
        """Those in the file that have not been closed, oldest first."""
        return Contents(self._files.lines()).notes

    def close_note(self, id: str, text: str = "done") -> None:
        """Add a line that closes a next step, or that withdraws a note or a decision."""
        if not any(note.id == id for note in self.notes()):
            raise StateError(f"No open note has the id {id!r:.60}. See `eventstore note --list`.")
        self._files.add(new_note(self.store, text, CLOSED, closes=id))

    # Overwritten text

    def overwritten(self) -> list[Overwritten]:
        """The lines that the log saw in ``PROGRESS.md``, on this branch, and that it now lacks.

        The latest loss comes first.
        """
        if not self.store.readonly:
            self._files.record()
        versions = self._files.earlier_versions()
        newest = [*islice(versions, 1)]  # before the file, or a line added since would look lost
        return list(losses(chain(newest, versions), self._files.lines()))

    def restore(self, offset: int | None = None) -> Overwritten:
        """Put one such loss back, beside what is there now: by default the latest not by git."""
        found = self.overwritten()
        wanted = (it for it in found if (not it.by_git if offset is None else it.offset == offset))
        if (loss := next(wanted, None)) is None:
            where = "" if offset is None else f" at offset {offset}"
            raise StateError(
                f"Nothing was overwritten{where}. See `eventstore ledger --overwritten`."
            )
        version = next(it for it in self._files.earlier_versions() if it.offset == loss.offset)
        self._files.rewrite(lambda text: restored(text, version.lines))
        return loss

    # Checking and importing

    def check(self) -> list[LedgerFinding]:
        """Compare the files with the log, and change neither."""
        findings: list[LedgerFinding] = []
        checks = {"PROGRESS.md": self._files.check_progress, "STATE.json": self._files.check_state}
        for name, check in checks.items():
            try:
                findings += check(name)
            except FileContentError as error:
                findings.append(LedgerFinding(name, None, "unreadable", str(error)))
        return findings

    def import_file(self, path: FilePath) -> LedgerImport:
        """Take in any ``PROGRESS.md``, in one commit, and leave the file untouched.

        Lines in the ledger's format become sessions, and other text is kept in place. What the
        ledger has already is not added again.
        """
        if not (text := read_text(path)).strip():
            raise problem(path, 1, "the file is empty")
        check_is_merged(text, path)
        return self._own_files().import_text(text, os.path.realpath(path))
