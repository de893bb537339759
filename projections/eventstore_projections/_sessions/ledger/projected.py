"""The ledger outside a project: ``PROGRESS.md`` and ``STATE.json`` as projections of the log.

An update compares a file with the log, records what others wrote, and only then writes. It trusts
nothing that an earlier update left, so it may be killed at any point and run again.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from eventstore import Event, InvalidInputError, Store
from eventstore.toolkit import REMOVALS_STREAM, read_together
from eventstore_projections._keys.worktree import parse_state
from eventstore_projections._kit import shared_file
from eventstore_projections._kit.attribution import attributed
from eventstore_projections._sessions import index, notes
from eventstore_projections._sessions.ledger import layout as layouts
from eventstore_projections._sessions.ledger import text as texts
from eventstore_projections._sessions.ledger.contents import split_lines
from eventstore_projections._sessions.ledger.finding import LedgerFinding
from eventstore_projections._sessions.ledger.importing import LedgerImport, import_lines
from eventstore_projections._sessions.ledger.layout import Layout
from eventstore_projections._sessions.ledger.overwritten import Version
from eventstore_projections._sessions.ledger.state_file import StateFile
from eventstore_projections._sessions.ledger.text import Line


class Standing(NamedTuple):
    """What an update has read, so that a summary need not read it again."""

    roster: index.Roster
    last_end: Event | None
    fields: dict[str, Any]


class _Draft(NamedTuple):
    content: bytes
    through: int
    """The offset up to which it reflects the log."""
    roster: Event | None = None
    ends: Sequence[Event] = ()


class ProjectedLedger:
    def __init__(self, store: Store, directory: Path) -> None:
        self.store = store
        self._directory = directory
        self._path = directory / "PROGRESS.md"
        self._state = StateFile(store, directory / "STATE.json")

    def text(self) -> str:
        lines = layouts.load(self.store).lines
        return "".join(line.text + (line.ending and "\n") for line in lines)

    def lines(self) -> list[str]:
        """The file as the next update would leave it, though not in that order."""
        if not (content := shared_file.read(self._path)):
            return split_lines(self.text())
        draft = self._extended(content)
        lines = split_lines(texts.decode(draft.content if draft else content, self._path)[1])
        if draft is None:
            present = set(lines)
            ours = (line for line in layouts.load(self.store).lines if line.end)
            lines += [line.text for line in ours if line.text not in present]
        return lines

    def earlier_versions(self) -> Iterator[Version]:
        replaced_at = self.store.now()
        for event in self.store.read(layouts.STREAM, reverse=True):
            theirs = "".join(item for item in event.data["lines"] if isinstance(item, str))
            yield Version(event.offset, replaced_at, split_lines(theirs), False)
            replaced_at = event.time

    # Updating

    def record(self) -> None:
        """Here only an update does that."""

    def update(self) -> Standing:
        with shared_file.locked(self._directory):
            parse_state(shared_file.read(self._state.path), self._state.path)
            texts.decode(shared_file.read(self._path) or b"", self._path)
            return self._update_each()

    def before_end(self) -> None:
        with suppress(InvalidInputError):  # the update raises it, once the result is safe
            if not self._state.is_unedited():
                self._state.take_edits()

    def after_end(self) -> None:
        with shared_file.locked(self._directory):
            self._update_each()

    def _update_each(self) -> Standing:
        """If one file cannot be understood, the other is still brought up to date."""
        draft = _Draft(b"", 0)
        try:
            draft = shared_file.retrying(self._update_progress)
        finally:
            roster = index.Roster(self.store, draft.roster)
            end = roster.last_end(draft.ends)  # first, so that the keys are no older than it
            fields = shared_file.retrying(lambda: self._state.update(end))
        return Standing(roster, end, fields)

    def add(self, note: notes.Note) -> None:
        line = notes.format_note(note)
        new = notes.to_event(note, line, attributed(self.store))
        self.rewrite(
            lambda text: texts.with_lines(text, [line]), lambda: self.store.append_many([new])
        )

    def rewrite(self, change: Callable[[str], str], first: Callable[[], object] = bool) -> None:
        """Change the text as an editor would. ``first`` is called once the file is found sound."""

        def write() -> None:
            old = shared_file.read(self._path)
            encoding, text = texts.decode(old or b"", self._path)
            shared_file.write(self._path, old, encoding.encode(change(text)))

        with shared_file.locked(self._directory):
            shared_file.retrying(self._update_progress)
            first()
            shared_file.retrying(write)
            shared_file.retrying(self._update_progress)

    def _update_progress(self) -> _Draft:
        old = shared_file.read(self._path)
        if (draft := read_together(self.store, lambda: self._extended(old))) is None:
            draft = self._reconciled(old)
        elif draft.content == old:
            return draft
        if draft.content:
            shared_file.write(self._path, old, draft.content)
            written = {"digest": shared_file.digest(draft.content), "through": draft.through}
            self.store.append(layouts.WRITES, layouts.WRITTEN, written)
        return draft

    def _extended(self, content: bytes | None) -> _Draft | None:
        """The short way, for a file that is as we left it: add the sessions that ended since."""
        written = None if content is None else self.store.last(layouts.WRITES)
        if not content or not written or written.data["digest"] != shared_file.digest(content):
            return None
        through = written.data["through"]
        streams = index.INDEX, REMOVALS_STREAM, layouts.STREAM
        types = index.CHANGED, "$Erased", layouts.RECORDED, layouts.IMPORTED
        roster, offsets = None, []
        for roster in self.store.read(streams, types=types, after=through):
            if roster.stream != index.INDEX:
                return None
            offsets += [offset for offset, _ in roster.data["ended"]]
        ends = list(self.store.events_at(offsets)) if offsets else []
        encoding, text = texts.decode(content, self._path)
        text = texts.with_lines(text, [index.line_of(end) for end in ends])
        return _Draft(encoding.encode(text), roster.offset if roster else through, roster, ends)

    def _reconciled(self, content: bytes | None) -> _Draft:
        """The file with the lines of ours that it lacks, once the log has all else in it."""
        known = layouts.load(self.store)
        encoding, text = texts.decode(content, self._path) if content else (known.encoding, None)
        if text is None:
            lines = known.lines
        else:
            found = self._recognise(text, known)
            is_given = set(known.sources) <= {layouts.EARLIER_TEXT, os.path.realpath(self._path)}
            wanted = [line for line in known.lines if line.end or not is_given]
            newline = texts.newline_of(text)
            lines = texts.merge_lines(
                _with_last_line_finished(found, known, newline), _restored(wanted), newline
            )
        ours = {line.original for line in known.lines}  # a copy of one is no text of theirs
        kept = [it for it in lines if it.end or not (it.is_leftover or it.text in ours)]
        layout = known._replace(lines=kept, encoding=encoding, sources=[])
        through = known.through if layout == known else self._record(layout)
        return _Draft(encoding.encode(texts.join(lines)), through)

    def _recognise(self, text: str, known: Layout) -> list[Line]:
        written = self.store.last(layouts.WRITES)
        through = written.data["through"] if written else 0
        return texts.recognise(texts.split(text), known.lines, known.erased, through)

    def _record(self, layout: Layout) -> int:
        """Returns an offset up to which the layout has every session and every earlier layout."""

        def record() -> int:
            if any(self.store.offsets(layouts.STREAM, after=layout.through)):
                raise shared_file.FileChangedError("The ledger keeps changing. Try again.")
            is_whole = not index.ends(self.store, layout.through, self.store.head)
            layouts.record(self.store, layout)
            return self.store.head if is_whole else layout.through

        return self.store.atomically(record)

    # Checking

    def check_progress(self, name: str) -> Iterator[LedgerFinding]:
        _, text = texts.decode(shared_file.read(self._path) or b"", self._path)
        known = layouts.load(self.store)
        found = self._recognise(text, known)
        originals = {line.original for line in known.lines}
        imported = {event.offset for event in index.latest_ends(self.store) if "line" in event.data}
        previous = 0
        for number, line in enumerate(found, 1):
            if line.is_altered:
                yield LedgerFinding(name, number, "altered", line.text, line.original)
            elif line.is_leftover:
                yield LedgerFinding(name, number, "leftover", line.text)
            elif not line.end and line.text in originals:
                yield LedgerFinding(name, number, "repeated", line.text)
            elif line.end and line.end not in imported:  # those stand where their file had them
                if line.end < previous:
                    yield LedgerFinding(name, number, "misplaced", line.text)
                previous = line.end
        present = {line.end for line in found}
        for line in known.lines:
            if line.original is not None and line.end not in present:
                yield LedgerFinding(name, None, "missing", line.original)

    def check_state(self, name: str) -> Iterator[LedgerFinding]:
        found = self._state.read()
        yield from (LedgerFinding(name, None, "leftover", n) for n in self._state.leftovers(found))
        yield from (LedgerFinding(name, None, "edited", n) for n in found.edited())
        if not found.edited() and found.content != self._state.render():
            yield LedgerFinding(name, None, "behind", "the log has a newer state")

    # Importing

    def import_text(self, text: str, source: str) -> LedgerImport:
        return self.store.atomically(lambda: import_lines(self.store, texts.split(text), source))


def _restored(wanted: list[Line]) -> list[Line]:
    """A line of ours that is put back says what it should, and has an ending."""
    return [
        line if line.original is None else Line(line.original, "\n", line.end, line.original)
        for line in wanted
    ]


def _with_last_line_finished(found: list[Line], known: Layout, newline: str) -> list[Line]:
    """Finish a last line that a crash or a full disk cut short."""
    if not found or found[-1].ending or not found[-1].text.startswith("["):
        return found
    *whole, torn = found
    present = {line.end for line in whole}
    ours = next((line for line in known.lines if line.end and line.end not in present), None)
    if ours is None or ours.text == torn.text or not ours.text.startswith(torn.text):
        return found
    return [*whole, ours._replace(ending=newline)]
