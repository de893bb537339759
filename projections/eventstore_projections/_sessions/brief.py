"""Where things stand, for an agent that knows nothing and has little room.

The brief is a list of sections, the most needed first. Each takes its first few items in turn, and
then each takes more, while they fit: so a hundred next steps do not hide the failed session, and a
short ledger is shown whole. The last line says what did not fit.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import Any

from eventstore import EventStoreError, InvalidInputError, Store
from eventstore.toolkit import check_count, to_jsonable
from eventstore_projections._aio_types import BriefAio
from eventstore_projections._keys.keys import Keys
from eventstore_projections._keys.worktree import NAMESPACE, WorktreeState, keys_in, parse_state
from eventstore_projections._kit import shared_file
from eventstore_projections._kit.arguments import check_store
from eventstore_projections._kit.attribution import attributing, session_id
from eventstore_projections._kit.text_files import FilePath
from eventstore_projections._sessions.hosted import ids_from_host
from eventstore_projections._sessions.index import Roster
from eventstore_projections._sessions.ledger import text as texts
from eventstore_projections._sessions.ledger.contents import Contents, split_lines
from eventstore_projections._sessions.ledger.ledger import Ledger, project_at
from eventstore_projections._sessions.ledger.progress_file import ProgressFile
from eventstore_projections._sessions.ledger.state_file import StateFile
from eventstore_projections._sessions.line import Entry, stamp_of
from eventstore_projections._sessions.sessions import Sessions
from eventstore_projections._sessions.summary import (
    ended_as_dict,
    feature_states,
    format_ended,
    format_unfinished,
    shorten,
)

_FAILED = re.compile("fail|error|interrupt|block|time.?out|timed|crash|abort", re.IGNORECASE)
_DONE = re.compile("done|complete|pass|true|success|finish|ship|merged", re.IGNORECASE)
_TO_DO = re.compile(r"\s*[-*] \[ \]")
_FAILURES_RUNNING = 3
_SESSIONS_READ, _SESSIONS_SHOWN = 200, 10
_LINE_CHARACTERS = 400
_NOTES = "`eventstore note --list`"
_STATE = "STATE.json"
_SESSIONS = "PROGRESS.md"
_MORE = "a larger --max-chars"


@dataclass
class _Section:
    heading: str | None
    items: Sequence[str]
    """The most needed first."""
    first_few: int
    noun: str
    source: str
    total: int = 0
    """How many there are, if ``items`` are not all."""
    places: Sequence[int] | None = None
    """The items' numbers, if they are shown in another order than that of need."""
    taken: int = 0

    def lines(self) -> Iterator[str]:
        if self.taken and self.heading:
            yield self.heading
        if self.places is None:
            yield from self.items[: self.taken]
            return
        expected = 0
        for place, item in sorted(zip(self.places, self.items[: self.taken], strict=False)):
            yield from (item[:2] + "…", item) if place != expected else (item,)
            expected = place + 1


class Brief:
    """The brief of a ledger. Without a store it has what the files in ``directory`` say."""

    def __init__(self, store: Store | None, directory: FilePath = ".") -> None:
        self._store = None if store is None else check_store(store)
        self._project = project = project_at(store, directory)
        self._directory = project.directory if project else Path(directory).absolute()

    @property
    def aio(self) -> BriefAio:
        """The same methods for asyncio."""
        return BriefAio(self)

    def text(self, max_chars: int = 4000) -> str:
        """Where things stand, in lines that together have at most ``max_chars`` characters."""
        if check_count(max_chars, "max_chars") < 1:
            raise InvalidInputError("max_chars must be at least 1.")
        warnings = self._project.warnings() if self._project else []
        contents, fields, unfinished = Contents(()), {}, _Section(None, [], 0, "", "")
        with _reported(warnings):
            contents = Contents(self._lines(warnings))
        with _reported(warnings):
            fields = self._fields()
        sessions = [entry for _, entry in islice(contents.latest_sessions(), _SESSIONS_READ)]
        with _reported(warnings):
            unfinished = self._unfinished()
            warnings += self._overwrite_warning(sessions)
        warnings += _failure_warnings(sessions)
        last = f"Last session: {format_ended(ended_as_dict(sessions[0]))}" if sessions else None
        branch = self._project and self._project.branch
        most = max_chars // 8  # no more lines than these can fit
        sections = [
            _Section(
                None, [f"Branch: {shorten(branch, 100)}"] if branch else [], 1, "branch", "git"
            ),
            _notes(contents, "next", "Next steps (`eventstore note --close ID` ends one):", most),
            _Section(
                None, [f"Warning: {shorten(it, 600)}" for it in warnings], 5, "warning", _MORE
            ),
            unfinished,
            _Section(None, [last or "Last session: none"], 1, "last session", _SESSIONS),
            *_state(fields, most),
            _notes(contents, "decision", "Decisions, newest first:", most),
            _earlier_sessions(sessions[1:], len(contents.session_lines) - 1),
            _notes(contents, "note", "Notes, newest first:", most),
            _other_text(contents.other_lines, most),
        ]
        return _fit(sections, max_chars)

    def _lines(self, warnings: list[str]) -> list[str]:
        """A file with conflict markers is still read, with both its sides."""
        path = self._directory / "PROGRESS.md"
        with _reported(warnings):
            if self._store is not None:
                return Ledger(self._store, self._directory)._files.lines()
            return split_lines(texts.decode(shared_file.read(path) or b"", path)[1])
        return split_lines((shared_file.read(path) or b"").decode(errors="replace"))

    def _fields(self) -> dict[str, Any]:
        path = self._directory / "STATE.json"
        if self._store is None:
            return keys_in(parse_state(shared_file.read(path), path))
        if self._project is not None:
            return WorktreeState(self._store, self._project).keys()
        edits = StateFile(self._store, path).read()
        fields = to_jsonable(Keys(self._store).as_dict(NAMESPACE))
        return keys_in(fields | {n: edits.fields.get(n) for n in edits.edited()})

    def _unfinished(self) -> _Section:
        """But for the reader's own."""
        section = _Section(
            None, [], 3, "unfinished session", "`eventstore session list --unfinished`"
        )
        if (store := self._store) is not None:
            with attributing(store, None, self._project):
                found = Sessions(store)._unfinished(Roster(store), _SESSIONS_SHOWN)
            own = [session_id(store), *ids_from_host()]
            others = [it for it in found["unfinished"] if it["session_id"] not in own]
            section.items = [format_unfinished(session) for session in reversed(others)]
            section.total = found["unfinished_count"] - len(found["unfinished"]) + len(others)
        return section

    def _overwrite_warning(self, sessions: list[Entry]) -> list[str]:
        """It lasts through the session that did it, and through the next."""
        if self._store is None or self._project is None:
            return []
        loss = ProgressFile(self._store, self._project).last_overwrite()
        if loss is None or sum(entry.stamp >= stamp_of(loss.time) for entry in sessions) > 1:
            return []
        return [
            "Sessions or notes were removed from PROGRESS.md. `eventstore ledger --overwritten` "
            "shows them, and `eventstore ledger --restore` puts them back."
        ]


@contextmanager
def _reported(warnings: list[str]) -> Iterator[None]:
    """What cannot be read is a warning, and the rest is still told."""
    try:
        yield
    except EventStoreError as error:
        warnings.append(str(error))


def _failure_warnings(sessions: list[Entry]) -> Iterator[str]:
    for task in dict.fromkeys(entry.task for entry in sessions[:_SESSIONS_SHOWN]):
        results = [entry.result for entry in sessions if entry.task == task]
        if (count := len(list(takewhile(_FAILED.match, results)))) >= _FAILURES_RUNNING:
            more = " or more" if count == len(results) and len(sessions) == _SESSIONS_READ else ""
            yield (
                f'The task "{shorten(task, 100)}" has failed {count}{more} times running. '
                "Find out why before trying it the same way again."
            )


def _notes(contents: Contents, kind: str, heading: str, most: int) -> _Section:
    found = [note for note in contents.notes if note.kind == kind]
    numbers = range(len(found))
    from_both_ends = chain.from_iterable(zip(reversed(numbers), numbers, strict=True))
    places = list(islice(from_both_ends, len(found)) if kind == "next" else numbers[::-1])[:most]
    items = [f"- {found[n].id}: {shorten(found[n].text, _LINE_CHARACTERS)}" for n in places]
    if kind == "next":  # the newest are the last session's, and the oldest have waited longest
        return _Section(heading, items, 12, "next step", _NOTES, len(found), places)
    return _Section(heading, items, 5, kind, _NOTES, len(found))


def _state(fields: dict[str, Any], most: int) -> Iterator[_Section]:
    others = dict(fields)
    phase = others.pop("phase", None)
    yield _Section(
        None, [] if phase is None else [f"Phase: {shorten(phase, 200)}"], 1, "phase", _STATE
    )
    if isinstance(others.get("features"), dict | list):
        states = feature_states(others.pop("features"))
        states.sort(key=lambda feature: bool(_DONE.match(str(feature[1]))))
        items = [
            f"- {shorten(name, 100)}" + ("" if it in (None, name) else f" ({shorten(it, 100)})")
            for name, it in states[:most]
        ]
        yield _Section("Features, unfinished first:", items, 12, "feature", _STATE, len(states))
    items = [f"- {shorten(n, 60)}: {shorten(it, 160)}" for n, it in islice(others.items(), most)]
    yield _Section("Other state:", items, 3, "key", _STATE, len(others))


def _earlier_sessions(sessions: list[Entry], total: int) -> _Section:
    items = [f"- {format_ended(ended_as_dict(entry))}" for entry in sessions[:_SESSIONS_SHOWN]]
    return _Section("Earlier sessions, newest first:", items, 4, "session", _SESSIONS, total)


def _other_text(lines: list[str], most: int) -> _Section:
    """Such a file has its summary at the top, its news at the end, and open boxes anywhere."""
    lines = [line.rstrip() for line in lines if line.strip()]
    numbers = range(len(lines))
    to_do = [n for n in numbers if _TO_DO.match(lines[n])]
    wanted = chain(numbers[:-7:-1], numbers[:6], to_do[:-6:-1], islice(reversed(numbers), most))
    places = list(dict.fromkeys(wanted))
    items = [f"> {shorten(lines[n].expandtabs(4), _LINE_CHARACTERS)}" for n in places]
    return _Section(
        "What others wrote:", items, 12, "other line", "PROGRESS.md", len(lines), places
    )


def _fit(sections: list[_Section], max_chars: int) -> str:
    order: list[_Section] = []  # in which items were taken
    room = max_chars
    for is_first_turn in (True, False):
        for section in sections:
            floor = max(room - max_chars // 2, 0) if is_first_turn else 0
            for item in section.items[section.taken : section.first_few if is_first_turn else None]:
                if room > floor:
                    room -= len(item) + 1
                    section.taken += 1
                    order.append(section)
    while True:
        lines = [line for section in sections for line in section.lines()]
        text = "".join(line + "\n" for line in [*lines, *_left_out(sections, max_chars // 3)])
        if len(text) <= max_chars:
            return text
        if len(order) <= 1:
            return text[: max(max_chars - 2, 0)] + "…\n"[-max_chars:]
        order.pop().taken -= 1


def _left_out(sections: list[_Section], most_chars: int) -> list[str]:
    by_source: dict[str, list[str]] = {}
    for it in sections:
        if (count := max(it.total, len(it.items)) - it.taken) > 0:
            plural = "" if count == 1 else "s"
            by_source.setdefault(it.source, []).append(f"{count:,} {it.noun}{plural}")
    parts = [f"{', '.join(things)} ({source})" for source, things in by_source.items()]
    line = f"Left out: {'; '.join(parts)}."
    return [line if len(line) <= most_chars else f"Left out: more ({_MORE})."] if parts else []
