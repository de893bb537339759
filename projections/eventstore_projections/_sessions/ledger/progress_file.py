"""``PROGRESS.md`` in a project, where the file is the truth (see ``_kit/project``).

    $worktree/progress/<id>    $ProgressSeen: each version of the file that the log has seen
    $worktree/due/<id>         $LineDue: a session ended here, on this branch

A version holds others' lines as text. For a line of ours it holds a digest and the offset of its
event, so the words stay in their own stream, and only a line that the last version lacked has to be
looked up. One that the log does not know came by a merge or a clone, and is imported.

We only ever append. A session's line is due from its end until it has been in the file once, and is
written only while its branch is checked out. The file is written before the commit that says so:
after a crash between the two, the line is found there, and is due no longer.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from blake3 import blake3

from eventstore import Event, NewEvent, Store
from eventstore_projections._kit import shared_file
from eventstore_projections._kit.attribution import attributed
from eventstore_projections._kit.present import latest_now
from eventstore_projections._kit.project import Project
from eventstore_projections._sessions import index, notes
from eventstore_projections._sessions.ledger import text as texts
from eventstore_projections._sessions.ledger.contents import is_ours, split_lines
from eventstore_projections._sessions.ledger.importing import import_sessions
from eventstore_projections._sessions.ledger.known import KnownLines, line_of
from eventstore_projections._sessions.ledger.layout import ALTERED
from eventstore_projections._sessions.ledger.overwritten import Version
from eventstore_projections._sessions.line import Entry

SEEN_PREFIX, SEEN = "$worktree/progress/", "$ProgressSeen"
DUE_PREFIX, DUE = "$worktree/due/", "$LineDue"

Item = str | bytes
"""Others' line; or for one of ours, its digest and its offset, which is 0 if it was erased."""

_DIGEST_BYTES, _OFFSET_BYTES = 8, 6


class _File(NamedTuple):
    content: bytes | None
    encoding: texts.Encoding
    text: str
    branch: str | None


def line_due(end: Event) -> NewEvent:
    place = end.data["place"]
    return NewEvent(DUE_PREFIX + place["worktree"], DUE, [end.offset, place["branch"]])


class ProgressFile:
    def __init__(self, store: Store, project: Project) -> None:
        self._store, self._project = store, project
        id = project._worktree_id(store)
        self._stream, self._due_stream = SEEN_PREFIX + id, DUE_PREFIX + id
        self.path = project.directory / "PROGRESS.md"

    # Reading

    def _last(self, *, data: bool = False) -> Event | None:
        return self._store.last(self._stream, data=data)

    def _read(self) -> _File:
        """A file that was deleted, and not by git, reads as it last was."""
        content, branch = shared_file.read(self.path), self._project.branch
        last = self._last(data=True) if content is None else None
        if last is not None and self._project._was_deleted(self.path, last.meta):
            text = "".join(line + last.meta["newline"] for line in self._spell(last.data))
            return _File(None, texts.Encoding(*last.meta["form"]), text, branch)
        return _File(content, *texts.decode(content or b"", self.path), branch)

    def is_recorded(self) -> bool:
        now = shared_file.digest(shared_file.read(self.path)), self._project.branch
        return (last := self._last()) is not None and now == (
            last.meta["digest"],
            last.meta["branch"],
        )

    def is_known(self) -> bool:
        return self._last() is not None

    def lines(self) -> list[str]:
        """The file, and the lines that are due in it."""
        lines = split_lines(self._read().text)
        return [*lines, *(line for line in self.due_lines() if line not in lines)]

    def _due(self, last: Event | None) -> list[list[Any]]:
        """The offset of each end and its branch."""
        since = self._store.read(self._due_stream, after=last.offset if last else 0)
        return [*(last.meta["due"] if last else ()), *(event.data for event in since)]

    def _due_here(self, last: Event | None, branch: str | None) -> list[Event]:
        """But for those of an earlier branch that had this name."""
        offsets = [offset for offset, where in self._due(last) if where == branch]
        if not offsets:
            return []
        ends, made = self._store.events_at(offsets), self._project._branch_made
        return [end for end in ends if made in (None, end.data["place"].get("branch_made"))]

    def due_lines(self) -> list[str]:
        return [index.line_of(end) for end in self._due_here(self._last(), self._project.branch)]

    def _spell(self, items: Sequence[Item]) -> list[str]:
        offsets = {_offset(item) for item in items if isinstance(item, bytes)} - {0}
        ours = {event.offset: line_of(event) for event in self._store.events_at(sorted(offsets))}
        lines = (item if isinstance(item, str) else ours.get(_offset(item)) for item in items)
        return [line for line in lines if line is not None]

    def earlier_versions(self) -> Iterator[Version]:
        """Those of this branch and its parents that the next did not just add to, newest first."""
        after, branch = None, self._project.branch
        for event in self._store.read(self._stream, reverse=True, data=False):
            if event.meta["branch"] == branch:
                if after is not None and not after.meta["extends"]:
                    (whole,) = self._store.events_at([event.offset])
                    is_by_git = not after.meta["overwrites"]
                    yield Version(event.offset, after.time, self._spell(whole.data), is_by_git)
                after, branch = event, event.meta.get("parent", branch)

    def last_overwrite(self) -> Event | None:
        """The version in which lines of ours were last lost on this branch, and not by git."""
        last = self._last()
        if last is None or last.meta["branch"] != self._project.branch or not last.meta["lost_at"]:
            return None
        return next(self._store.events_at([last.meta["lost_at"]], data=False), None)

    def faults(self) -> Iterator[tuple[int, str, str, str | None]]:
        """Lines that contradict the log: the number, the kind of fault, the line, the original."""
        lines = split_lines(self._read().text)
        ours = [line for line in lines if is_ours(line)]
        known = KnownLines(self._store, ours)
        recorded = _by_digest(last.data) if (last := self._last(data=True)) else {}
        seen: Counter[str] = Counter()
        for number, line in enumerate(lines, 1):
            if not is_ours(line):
                continue
            seen[line] += 1
            if end := known.altered_from(line):
                yield number, "altered", line, index.line_of(end)
            elif line not in known.events and (_digest(line) in recorded or known.is_erased(line)):
                yield number, "leftover", line, None
            elif seen[line] > max(1, known.counts[line]):
                yield number, "repeated", line, None

    # Writing

    def record(self) -> None:
        """Take into the log how the file has changed."""
        if not self.is_recorded():
            self._store.atomically(self._record)

    def _record(self) -> _File:
        file, last = self._read(), self._last()
        if last and (last.meta["digest"], last.meta["branch"]) == _identity(file):
            return file
        if file.content is None and file.text:
            return file  # the next update makes it again
        before: list[Item] = self._items_of(last) if last else []
        items = self._itemise(split_lines(file.text), before if last else self._another_version())
        is_same_branch = last is not None and last.meta["branch"] == file.branch
        parent = self._parent(last) if last and not is_same_branch else None
        lost = set(before).difference(items, [""]) if is_same_branch or parent else set()
        overwrites = bool(last and lost and not self._is_as_git_left_it(file, last))
        arrived = {_offset(it) for it in set(items).difference(before) if isinstance(it, bytes)}
        meta: dict[str, Any] = {"extends": is_same_branch and not lost, "overwrites": overwrites}
        meta |= {"parent": parent} if parent else {}
        is_ours_lost = overwrites and any(isinstance(item, bytes) for item in lost)
        is_mended = bool(arrived or lost) and not overwrites  # by a restore, or by git
        lost_at = self._store.head + 1 if is_ours_lost else 0 if is_mended else None
        self._append_version(file, items, last, arrived, meta, lost_at)
        return file

    def _parent(self, last: Event) -> str | None:
        """The branch of the last version, if this one has been made from it since."""
        git, branch, made = self._project._git, last.meta["branch"], self._project._branch_made
        if not git or not branch or made is None or made < int(last.time.timestamp()):
            return None
        is_within = git.ask("merge-base", "--is-ancestor", f"refs/heads/{branch}", "HEAD")
        return None if is_within is None else str(branch)

    def _items_of(self, version: Event) -> list[Item]:
        return [item for event in self._store.events_at([version.offset]) for item in event.data]

    def _another_version(self) -> list[Item]:
        """A new worktree's file is much like another's, which spares looking up its lines."""
        others = latest_now(self._store, SEEN_PREFIX, data=False)
        newest = max(others, key=lambda event: event.offset, default=None)
        return self._items_of(newest) if newest else []

    def _is_as_git_left_it(self, file: _File, last: Event) -> bool:
        """A guess, on which only a warning and a label depend."""
        git = self._project._git
        if git is None or (staged := git.staged(self.path)) is None:
            return git is not None and file.content is None
        start = split_lines(staged.removeprefix("\ufeff"))
        if split_lines(file.text)[: len(start)] != start:
            return False
        if last.meta["commit"] == git.commit():
            return True
        return not (git.ask("reflog", "-1", "--format=%gs") or "").startswith("commit")

    def _append_version(
        self,
        file: _File,
        items: list[Item],
        last: Event | None,
        written: Collection[int],
        change: dict[str, Any],
        lost_at: int | None = None,
    ) -> None:
        if lost_at is None:
            goes_on = "parent" in change or (last and last.meta["branch"] == file.branch)
            lost_at = last.meta["lost_at"] if last and goes_on else 0
        meta = {
            "digest": shared_file.digest(file.content),
            "branch": file.branch,
            "commit": self._project._commit,
            "form": tuple(file.encoding),
            "newline": texts.newline_of(file.text),
            "due": [due for due in self._due(last) if due[0] not in written],
            "lost_at": lost_at,
        }
        new = NewEvent(self._stream, SEEN, items, meta=attributed(self._store, meta | change))
        self._store.append_many([new], data=False)

    def _itemise(self, lines: list[str], before: Sequence[Item]) -> list[Item]:
        known = _by_digest(before)
        digests = {line: _digest(line) for line in lines if is_ours(line)}
        unknown = [line for line, digest in digests.items() if digest not in known]
        for line, offset in self._take_in(unknown).items():
            known[digests[line]] = _item(line, offset)
        return [known.get(digests[line], line) if line in digests else line for line in lines]

    def _take_in(self, lines: list[str]) -> dict[str, int]:
        """The offset of each line's event. Those that the log lacks are appended."""
        store, known = self._store, KnownLines(self._store, lines)
        offsets: dict[str, int] = {}
        new_notes: dict[str, NewEvent] = {}
        new_sessions: dict[str, Entry] = {}
        for line in lines:
            if event := known.events.get(line):
                offsets[line] = event.offset
            elif note := notes.parse_note(line):
                new_notes[line] = notes.to_event(note, line, {"file": self.path.name})
            elif end := known.altered_from(line):
                altered = {"end": end.offset, "line": line}
                offsets[line] = store.append(end.stream, ALTERED, altered).offset
            elif known.is_erased(line):
                offsets[line] = 0
            elif line in known.entries:
                new_sessions[line] = known.entries[line]
        made = [
            *store.append_many(new_notes.values()),
            *import_sessions(store, [*new_sessions.items()]),
        ]
        return offsets | {
            n: e.offset for n, e in zip([*new_notes, *new_sessions], made, strict=True)
        }

    def update(self, note: notes.Note | None = None) -> Event | None:
        """Append the lines that are due, and a note's. Returns the last end that it wrote."""

        def append() -> Event | None:
            file, last = self._record(), self._last(data=True)
            events = ends = self._due_here(last, file.branch)
            if note is not None and (line := notes.format_note(note)) not in file.text:
                new = notes.to_event(note, line, attributed(self._store, {"branch": file.branch}))
                events = [*ends, *self._store.append_many([new])]
            lines = [line_of(event) for event in events]
            file = self._write(file, texts.with_lines(file.text, lines))
            items = [*(last.data if last else ()), *map(_item, lines, (e.offset for e in events))]
            done = [offset for offset, branch in self._due(last) if branch == file.branch]
            self._append_version(file, items, last, done, {"extends": True, "overwrites": False})
            return ends[-1] if ends else None

        self.record()
        is_due = any(branch == self._project.branch for _, branch in self._due(self._last()))
        if note is not None or is_due or (not self.path.exists() and self._read().text):
            return shared_file.retrying(lambda: self._store.atomically(append))
        return None

    def _write(self, file: _File, text: str) -> _File:
        content = file.encoding.encode(text)
        shared_file.write(self.path, file.content, content)
        return file._replace(content=content, text=text)

    def rewrite(self, change: Callable[[str], str]) -> None:
        """Change the text as an editor would, at a user's request."""

        def write() -> None:
            file = self._record()
            self._write(file, change(file.text))
            self._record()

        shared_file.retrying(lambda: self._store.atomically(write))


def _identity(file: _File) -> tuple[str | None, str | None]:
    return shared_file.digest(file.content), file.branch


def _digest(line: str) -> bytes:
    return blake3(line.encode(errors="surrogatepass")).digest(_DIGEST_BYTES)


def _item(line: str, offset: int) -> bytes:
    return _digest(line) + offset.to_bytes(_OFFSET_BYTES)


def _offset(item: bytes) -> int:
    return int.from_bytes(item[_DIGEST_BYTES:])


def _by_digest(items: Iterable[Item]) -> dict[bytes, bytes]:
    return {item[:_DIGEST_BYTES]: item for item in items if isinstance(item, bytes)}
