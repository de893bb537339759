"""The namespace ``agent`` in a project, where ``STATE.json`` is the truth (see ``_kit/project``).

Each worktree has keys of its own, which follow its file. The first to use the store keeps the name
``agent``; another's are stored as ``agent@worktree-ID``, and are ``agent`` to it alone.

    $worktree/state/<id>    $StateFileSeen: the branch, and digests of the file's fields

A field that has lost its digest was changed by git or by hand, and goes into the log. A key that
differs from an unchanged field was saved here, and goes into the file. Once the branch has changed
the file counts whole, so a save that a crash kept from it cannot land on another branch.
"""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from msgspec.structs import replace

from eventstore import Event, NewEvent, Store, stream_parts
from eventstore.toolkit import Steps, after_commit, steps_of, stepwise
from eventstore_projections._keys.events import (
    DELETED,
    PREFIX,
    KeyChange,
    is_live,
    key_stream,
    namespace_prefixes,
    to_delete,
    to_save,
)
from eventstore_projections._keys.joined import JoinedKeyTable
from eventstore_projections._keys.table import Saves
from eventstore_projections._kit import shared_file
from eventstore_projections._kit.attribution import project_of
from eventstore_projections._kit.deadlines import deadline_of
from eventstore_projections._kit.merge import ABSENT, digest, merge, shown
from eventstore_projections._kit.present import latest_now
from eventstore_projections._kit.project import Project
from eventstore_projections._kit.selection import Selection
from eventstore_projections._kit.text_files import FilePath, parse_json, problem

NAMESPACE = "agent"
MARK = "_eventstore"
OUR_FIELDS = ("last_updated", "last_session")
SEEN_PREFIX, SEEN = "$worktree/state/", "$StateFileSeen"

_AGENT = f"{PREFIX}{NAMESPACE}/"
_OF_WORKTREE = f"{NAMESPACE}@worktree-"
_SHOWN = _AGENT, PREFIX + _OF_WORKTREE
_NO_KEYS = (*OUR_FIELDS, MARK)


def parse_state(content: bytes | None, path: FilePath) -> dict[str, Any]:
    fields = {} if content is None else parse_json(content, path)
    if not isinstance(fields, dict):
        raise problem(path, 1, "must hold one JSON object")
    return fields


def keys_in(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in _NO_KEYS}


def spell_state(fields: dict[str, Any], newline: str = "\n") -> bytes:
    text = json.dumps(fields, ensure_ascii=False, indent=2) + "\n"
    return text.replace("\n", newline).encode(errors="backslashreplace")


class _Found(NamedTuple):
    content: bytes | None
    branch: str | None
    namespace: str
    is_recorded: bool


class WorktreeState:
    """A worktree's ``STATE.json``, and the keys that follow it."""

    def __init__(self, store: Store, project: Project) -> None:
        self._store, self._project = store, project
        self._id = project._worktree_id(store)
        self._stream = SEEN_PREFIX + self._id
        self.path = project.directory / "STATE.json"

    def look(self) -> _Found:
        seen = self._store.last(self._stream, data=False)
        content, branch = shared_file.read(self.path), self._project.branch
        if seen is None:
            is_first = not self._store.streams(SEEN_PREFIX)
            return _Found(
                content, branch, NAMESPACE if is_first else _OF_WORKTREE + self._id, False
            )
        is_same = (seen.meta["digest"], seen.meta["branch"]) == (
            shared_file.digest(content),
            branch,
        )
        return _Found(content, branch, seen.meta["namespace"], is_same)

    def record(self) -> str:
        """Bring the keys up to the file, and return the namespace that they are stored in."""
        if (found := self.look()).is_recorded:
            return found.namespace
        if not self._store.readonly:
            return self._store.atomically(self._record).namespace
        if self._draft(found, None) is not None and not self._is_deleted(found):
            warnings.warn(
                f"{self.path} has changed since the log saw it, and the store is read-only: the "
                "keys of `agent` may be out of date. Run `eventstore ledger`.",
                stacklevel=2,
            )
        return found.namespace

    def _record(self) -> _Found:
        if (found := self.look()).is_recorded:
            return found
        if self._is_deleted(found):
            return found  # the next update makes it again
        seen = self._store.last(self._stream)
        fields = keys_in(parse_state(found.content, self.path))
        known = set(seen.data if seen else ())
        has_moved = seen is not None and seen.meta["branch"] != found.branch
        saves, meta, changes = self._saves(found), {"file": self.path.name}, []
        for name in fields | saves:
            value, save = fields.get(name, ABSENT), saves.get(name)
            is_edited = (
                digest(name) in known if value is ABSENT else _digest(name, value) not in known
            )
            current = ABSENT if save is None else save.data
            if not (is_edited or has_moved) or digest(shown(current)) == digest(value):
                continue
            if not is_edited and save is None and self._has_lapsed(name, found):
                continue
            if value is ABSENT:
                changes.append(to_delete(self._store, name, found.namespace, meta))
            elif save is None or has_moved:
                changes.append(to_save(self._store, name, value, found.namespace, meta))
            else:  # what JSON shows inexactly stays exact, unless that very part was edited
                exact = merge(shown(current), value, current)
                changes.append(
                    to_save(self._store, name, exact, found.namespace, meta, deadline_of(save))
                )
        self._store.append_many([*changes, self._seen(found, fields)], data=False)
        return found

    def _has_lapsed(self, key: str, found: _Found) -> bool:
        """Whether a key that has no value expired or was erased. That holds on every branch."""
        last = self._store.last(key_stream(key, found.namespace), data=False)
        return last is None or last.type != DELETED or "expired" in last.meta

    def _is_deleted(self, found: _Found) -> bool:
        seen = self._store.last(self._stream, data=False) if found.content is None else None
        return seen is not None and self._project._was_deleted(self.path, seen.meta)

    def _saves(self, found: _Found) -> dict[str, Event]:
        (prefix,), now = namespace_prefixes(found.namespace, nested=False), self._store.now()
        live = (event for event in latest_now(self._store, prefix) if is_live(event, now))
        return keys_in({stream_parts(event.stream)[1]: event for event in live})

    def _seen(self, found: _Found, fields: dict[str, Any]) -> NewEvent:
        """It names no key, so that an erased one leaves no name behind."""
        digests = [it for name in fields for it in (digest(name), _digest(name, fields[name]))]
        meta = {"digest": shared_file.digest(found.content), "namespace": found.namespace}
        meta |= {"branch": found.branch, "commit": self._project._commit}
        return NewEvent(self._stream, SEEN, digests, meta=meta)

    def _draft(self, found: _Found, last_session: dict[str, Any] | None) -> dict[str, Any] | None:
        """The file with what was saved here, in its own order; ``None`` if it lacks nothing."""
        fields = parse_state(found.content, self.path)
        old, new = keys_in(fields), {n: shown(e.data) for n, e in self._saves(found).items()}
        if digest(old) == digest(new) and last_session is None:
            return None
        draft = {name: new[name] for name in old | new if name in new}
        draft |= {n: old[n] for n in draft if n in old and digest(old[n]) == digest(draft[n])}
        ended = last_session and last_session | {"features": draft.get("features")}
        now = self._store.now().isoformat()
        return draft | {"last_updated": now, "last_session": ended or fields.get("last_session")}

    def keys(self) -> dict[str, Any]:
        """What the file will have after the next update, in JSON's types. It writes nothing."""
        found = self.look()
        draft = self._draft(found, None) if found.is_recorded or self._is_deleted(found) else None
        return keys_in(draft or parse_state(found.content, self.path))

    def is_behind(self) -> bool:
        return self._draft(self.look(), None) is not None

    def update(self, last_session: dict[str, Any] | None = None) -> None:
        """Bring the keys up to the file, and then the file up to the keys."""

        def write() -> None:
            found = self._record()
            if (fields := self._draft(found, last_session)) is not None:
                content = spell_state(fields, "\r\n" if b"\r" in (found.content or b"") else "\n")
                shared_file.write(self.path, found.content, content)
                self._store.append_many(
                    [self._seen(found._replace(content=content), keys_in(fields))]
                )

        self.record()  # in a commit of its own, so that a failed write cannot undo it
        if last_session is not None or self.is_behind():
            shared_file.retrying(lambda: self._store.atomically(write))


def _digest(name: str, value: Any) -> str | None:
    return digest([name, value])


@dataclass(frozen=True)
class _UpdateFile:
    """Equal jobs run once, so a transaction writes the file once for all its saves."""

    store: Store
    project: Project

    def __call__(self) -> None:
        WorktreeState(self.store, self.project).update()


class WorktreeKeyTable(JoinedKeyTable):
    """Outside a project it adds nothing."""

    def _own(self) -> str | None:
        """Where this worktree's keys are stored, once they agree with its file."""
        project = project_of(self.store)
        return None if project is None else WorktreeState(self.store, project).record()

    def update_file(self, namespace: str | None = NAMESPACE) -> None:
        """Bring ``STATE.json`` up to the keys, as soon as no transaction can undo them."""
        if namespace in (None, NAMESPACE) and (project := project_of(self.store)):
            after_commit(self.store, _UpdateFile(self.store, project))

    def live(
        self, stream: str, offset: int | None, time: datetime | None, data: bool
    ) -> Event | None:
        if stream.startswith(_AGENT):
            stream = _moved(stream, self._own())
        return JoinedKeyTable.live(self, stream, offset, time, data)

    def catch_up(self, namespace: str | None) -> str | None:
        """Call it before asking for the head, to read a whole namespace there.

        If the namespace takes in this worktree's keys, it returns where those are stored.
        """
        return self._own() if namespace in (None, NAMESPACE) else None

    def stored_as(self, namespace: str) -> str:
        """For a caller that reads the streams itself."""
        return (namespace == NAMESPACE and self._own()) or namespace

    def current_with(
        self, own: str | None, namespace: str | None, nested: bool, saves: Saves
    ) -> Iterator[KeyChange]:
        """``own`` is what ``catch_up`` returned. Unlike that, this only reads."""
        found = self.current(namespace, nested, saves)
        if own:
            mine = self.current(own, False, saves)
            yield from (replace(change, namespace=NAMESPACE) for change in mine)
            found = (change for change in found if not _is_a_worktrees(change.namespace))
        yield from found

    def streams(self, key: str | None, namespace: str) -> list[str]:
        own = self._own() if namespace == NAMESPACE and key is not None else None
        return super().streams(key, own or namespace)

    def select(self, key: str | None, namespace: str) -> Selection:
        """Erasing from ``agent`` erases in every worktree."""
        selection = super().select(key, namespace)
        if namespace == NAMESPACE:
            others = self.store.streams(PREFIX + _OF_WORKTREE)
            selection.streams += [it for it in others if key in (None, stream_parts(it)[1])]
            if project_of(self.store):
                if self.store.in_transaction and not self.store.readonly:  # and not only a search
                    self.update_file()
                selection.traces.append("what git has of STATE.json, which a checkout brings back")
        return selection

    @stepwise
    def write(self, events: Iterable[NewEvent]) -> Steps[list[Event]]:
        batch = list(events)
        if not any(new.stream.startswith(_SHOWN) for new in batch) or not project_of(self.store):
            return (yield from steps_of(super().write)(batch))

        def write_own() -> list[Event]:
            own, moved = self._own(), [copy(new) for new in batch]
            for new in moved:
                new.stream = _moved(new.stream, own)
            self.update_file()
            return JoinedKeyTable.write(self, moved)

        return self.store.atomically(write_own)

    def to_restore(self, namespace: str | None) -> list[str]:
        """The prefixes of the keys to restore: none of another worktree's."""
        prefixes = namespace_prefixes(namespace)
        if namespace in (None, NAMESPACE) and (own := self._own()):
            names = {stream_parts(name)[0] for it in prefixes for name in self.store.streams(it)}
            if namespace or any(_is_a_worktrees(name) and name != own for name in names):
                names = {own, *(name for name in names if not _is_a_worktrees(name))}
                return [namespace_prefixes(name)[0] for name in names]
        return prefixes


def _is_a_worktrees(namespace: str) -> bool:
    return namespace == NAMESPACE or namespace.startswith(_OF_WORKTREE)


def _moved(stream: str, own: str | None) -> str:
    is_moved = own is not None and stream.startswith(_AGENT)
    return f"{PREFIX}{own}/{stream.removeprefix(_AGENT)}" if is_moved else stream
