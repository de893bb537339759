"""The ledger: ``PROGRESS.md`` and ``STATE.json``, kept as projections of the log.

An update compares a file with the log, records what others wrote, and only then writes. It trusts
nothing that an earlier update left, so it may be killed at any point and run again.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from blake3 import blake3

from eventstore import InvalidInputError, Store
from eventstore.toolkit import REMOVALS_STREAM
from eventstore_projections._aio_types import LedgerAio
from eventstore_projections._errors import FileContentError
from eventstore_projections._kit.arguments import check_store
from eventstore_projections._kit.text_files import FilePath, check_is_merged, problem, read_text
from eventstore_projections._sessions import index
from eventstore_projections._sessions.ledger import layout as layouts
from eventstore_projections._sessions.ledger import shared_file
from eventstore_projections._sessions.ledger import text as texts
from eventstore_projections._sessions.ledger.importing import LedgerImport, import_lines
from eventstore_projections._sessions.ledger.layout import Layout
from eventstore_projections._sessions.ledger.state_file import StateFile
from eventstore_projections._sessions.ledger.text import Line

_ATTEMPTS = 8


class LedgerFinding(msgspec.Struct, frozen=True):
    """A way in which a file differs from the log."""

    file: str
    line: int | None
    kind: str
    """A fault: ``altered``, ``missing``, ``repeated``, ``misplaced``, ``leftover`` or
    ``unreadable``. Or what the next update settles: ``edited`` or ``behind``."""
    text: str
    expected: str | None = None

    @property
    def is_fault(self) -> bool:
        """False for what the next update settles."""
        return self.kind not in ("edited", "behind")


class _Draft(NamedTuple):
    content: bytes
    through: int
    """The offset up to which it reflects the log."""


class Ledger:
    """A store's ledger, and its two files in ``directory``."""

    def __init__(self, store: Store, directory: FilePath = ".") -> None:
        self.store = check_store(store)
        self.directory = Path(directory).absolute()  # the program may change directory
        self._path = self.directory / "PROGRESS.md"
        self._state = StateFile(store, self.directory / "STATE.json")

    @property
    def aio(self) -> LedgerAio:
        """The same methods for asyncio."""
        return LedgerAio(self)

    def text(self) -> str:
        """The ledger as the log has it, with others' text in place. Lines end in ``\\n``."""
        lines = layouts.load(self.store).lines
        return "".join(line.text + (line.ending and "\n") for line in lines)

    # Updating

    def update(self) -> None:
        """Take what others wrote into the log, and bring both files up to date.

        A file that cannot be understood raises ``FileContentError``, and nothing changes.
        """
        with shared_file.locked(self.directory):
            self._state.read()
            texts.decode(shared_file.read(self._path) or b"", self._path)
            self._update_each()

    def _update_each(self) -> None:
        """If one file cannot be understood, the other is still brought up to date."""
        try:
            _retrying(self._update_progress)
        finally:
            _retrying(self._state.update)

    @contextmanager
    def _around_end(self) -> Iterator[None]:
        """Edits go in before a session's end, since they are part of what it leaves behind."""
        with suppress(InvalidInputError):  # the update raises it, once the result is safe
            self._state.take_edits()
        yield
        with shared_file.locked(self.directory):
            self._update_each()

    def _update_progress(self) -> None:
        old = shared_file.read(self._path)
        if (draft := self._extended(old)) is None:
            draft = self._reconciled(old)
        elif draft.content == old:
            return
        if draft.content:
            shared_file.write(self._path, old, draft.content)
            written = {"digest": _digest(draft.content), "through": draft.through}
            self.store.append(layouts.WRITES, layouts.WRITTEN, written)

    def _extended(self, content: bytes | None) -> _Draft | None:
        """The short way, for a file that is as we left it: add the sessions that ended since."""
        head, written = self.store.head, self.store.last(layouts.WRITES)
        if content is None or written is None or written.data["digest"] != _digest(content):
            return None
        through = written.data["through"]
        erasures = self.store.read(REMOVALS_STREAM, types="$Erased", after=through, data=False)
        if any(erasures) or any(self.store.offsets(layouts.STREAM, after=through)):
            return None
        encoding, text = texts.decode(content, self._path)
        newline = texts.newline_of(text)
        ends = index.ends(self.store, through, head)
        events = self.store.events_at(end.offset for end in ends)
        more = "".join(index.line_of(event) + newline for event in events)
        if more and text and not text.endswith(("\n", "\r")):
            more = newline + more
        return _Draft(encoding.encode(text + more), head)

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

    def check(self) -> list[LedgerFinding]:
        """Compare the files with the log, and change neither."""
        findings: list[LedgerFinding] = []
        for path, check in (
            (self._path, self._check_progress),
            (self._state.path, self._check_state),
        ):
            try:
                findings += check(path.name)
            except FileContentError as error:
                findings.append(LedgerFinding(path.name, None, "unreadable", str(error)))
        return findings

    def _check_progress(self, name: str) -> Iterator[LedgerFinding]:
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

    def _check_state(self, name: str) -> Iterator[LedgerFinding]:
        found = self._state.read()
        yield from (LedgerFinding(name, None, "leftover", n) for n in self._state.leftovers(found))
        yield from (LedgerFinding(name, None, "edited", n) for n in found.edited())
        if not found.edited() and found.content != self._state.render():
            yield LedgerFinding(name, None, "behind", "the log has a newer state")

    # Importing

    def import_file(self, path: FilePath) -> LedgerImport:
        """Take in any ``PROGRESS.md``, in one commit, and leave the file untouched.

        Lines in the ledger's format become sessions, and other text is kept in place. What the
        ledger has already is not added again.
        """
        text, source = read_text(path), os.path.realpath(path)
        if not text.strip():
            raise problem(path, 1, "the file is empty")
        check_is_merged(text, path)
        found = texts.split(text)
        return self.store.atomically(lambda: import_lines(self.store, found, source))


def _digest(content: bytes) -> str:
    return blake3(content).hexdigest(16)


def _retrying(update: Callable[[], None]) -> None:
    for _ in range(_ATTEMPTS - 1):
        with suppress(shared_file.FileChangedError):
            return update()
    return update()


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
