"""``STATE.json``: the namespace ``agent``, shown as a file that may be edited by hand.

Under ``_eventstore`` the file names the offset that it shows, and a digest of each field as it was
written. A field is an edit only if it no longer has its digest. So a stale copy undoes nothing,
even once that past is pruned or erased, and a value that JSON shows inexactly stays exact.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from eventstore import Event, HistoryPrunedError, NewEvent, Store
from eventstore.toolkit import to_jsonable
from eventstore_projections._keys.events import (
    KeyChange,
    is_live,
    key_stream,
    namespace_prefixes,
    to_delete,
    to_save,
)
from eventstore_projections._keys.keys import Keys, write
from eventstore_projections._keys.worktree import MARK as MARK
from eventstore_projections._keys.worktree import NAMESPACE as NAMESPACE
from eventstore_projections._keys.worktree import OUR_FIELDS, parse_state
from eventstore_projections._kit import shared_file
from eventstore_projections._kit.attribution import attributed
from eventstore_projections._kit.deadlines import deadline_of
from eventstore_projections._kit.merge import ABSENT, digest, merge, shown
from eventstore_projections._kit.present import latest_now
from eventstore_projections._sessions import index

STREAM, EDITED, TAKEN = "$ledger/state", "$StateFileEdited", "$StateFileTaken"

_RECENT_CHANGES = 1000


class Found(NamedTuple):
    """A file as it was read."""

    content: bytes | None
    fields: dict[str, Any]
    offset: int | None
    """What it shows, if it was made from this log."""
    digests: dict[str, Any]
    modified_ns: int

    def edited(self) -> list[str]:
        names = self.fields | self.digests
        return [n for n in names if digest(self.fields.get(n, ABSENT)) != self.digests.get(n)]


class StateFile:
    def __init__(self, store: Store, path: Path) -> None:
        self._store = store
        self._keys = Keys(store)
        self.path = path
        self._unedited: bytes | None = None  # the file as we last left it

    def read(self) -> Found:
        content = shared_file.read(self.path)
        if content is None:
            return Found(None, {}, None, {}, 0)
        fields = parse_state(content, self.path)
        modified_ns = 0
        with suppress(OSError):
            modified_ns = self.path.stat().st_mtime_ns
        match fields.pop(MARK, None):
            case {"offset": int(offset), "time": time, "digests": dict(digests)} if (
                0 <= offset <= self._store.head and self._store.time_at(offset).isoformat() == time
            ):
                return Found(content, fields, offset, digests, modified_ns)
        return Found(content, fields, None, {}, modified_ns)

    def update(self, end: Event | None) -> dict[str, Any]:
        """Take the file's edits into the log, and only then replace it. Returns its fields."""
        content, (fields, wanted) = shared_file.read(self.path), self._render(end)
        if content not in (wanted, self._unedited):
            content = self.take_edits().content
            fields, wanted = self._render(end)
        shared_file.write(self.path, content, wanted)
        self._unedited = wanted
        return fields

    def is_unedited(self) -> bool:
        return shared_file.read(self.path) in (None, self._unedited)

    def take_edits(self) -> Found:
        found = self.read()
        if found.edited():
            self._store.atomically(lambda: self.take(found))
        return found

    def take(self, found: Found) -> list[Event]:
        """A copy of a file that was taken before is stale, even once its edits have been erased."""
        if found.offset is not None and found.edited():
            head, receipt = self._store.head, digest([found.offset, found.fields])
            if self._store.append(STREAM, TAKEN, id=f"{STREAM}/{receipt}").offset <= head:
                return []
        return write(self._store, self._edits(found))

    def _edits(self, found: Found) -> Iterator[NewEvent]:
        """Each is labelled, so that it is taken once if the file outlives a crash."""
        for name in found.edited():
            value = found.fields.get(name, ABSENT)
            made_from = found.modified_ns if found.offset is None else found.offset
            meta = {"file": self.path.name, "edit": digest([made_from, digest(value)])}
            stream = STREAM if name in OUR_FIELDS else key_stream(name, NAMESPACE)
            recent = self._store.read(stream, reverse=True, limit=_RECENT_CHANGES, data=False)
            if any(event.meta.get("edit") == meta["edit"] for event in recent):
                continue
            if name in OUR_FIELDS:
                if value is not ABSENT:
                    yield NewEvent(
                        STREAM, EDITED, {name: value}, meta=attributed(self._store, meta)
                    )
                continue
            save = self._keys.get(name, NAMESPACE)
            current = ABSENT if save is None else save.value
            merged = merge(self._base(found, name), value, current)
            if digest(shown(merged)) == digest(shown(current)):
                continue
            if merged is ABSENT:
                yield to_delete(self._store, name, NAMESPACE, meta)
            else:
                yield to_save(
                    self._store, name, merged, NAMESPACE, meta, save.expires_at if save else None
                )

    def _base(self, found: Found, name: str) -> Any:
        """A field as the file had it before the edit, if the log still knows."""
        with suppress(HistoryPrunedError):
            if found.offset is not None and name in found.digests:
                base = shown(self._keys.load(name, ABSENT, NAMESPACE, found.offset))
                return base if digest(base) == found.digests[name] else ABSENT
        return ABSENT

    def leftovers(self, found: Found) -> list[str]:
        """The fields that show what has since been erased."""
        streams = {n: key_stream(n, NAMESPACE) for n in found.digests if n not in OUR_FIELDS}
        edited = found.edited()
        with suppress(LookupError, TypeError):
            if "last_session" not in edited:
                id = found.fields["last_session"]["session_id"]
                streams["last_session"] = index.session_stream(id)
        return [n for n, s in streams.items() if n in found.fields and not self._store.version(s)]

    def render(self) -> bytes:
        return self._render(index.last_end(self._store))[1]

    def _render(self, end: Event | None) -> tuple[dict[str, Any], bytes]:
        """The same log gives the same bytes: the offset is the last that bears on them."""
        store = self._store
        (prefix,) = namespace_prefixes(NAMESPACE, nested=False)
        changes = {KeyChange.from_event(event).key: event for event in latest_now(store, prefix)}
        events = [*changes.values(), *filter(None, [end])]
        newest = max(events, key=lambda event: event.offset, default=None)
        offset, time = (newest.offset, newest.time) if newest else (0, store.time_at(0))
        now = store.now() if any(map(deadline_of, changes.values())) else time
        fields = {key: to_jsonable(e.data) for key, e in changes.items() if is_live(e, now)}
        fields.pop(MARK, None)
        fields["last_updated"] = time.isoformat()
        fields["last_session"] = end and last_session(end) | {
            "features": self._features_at(end, changes.get("features"))
        }
        digests = {name: digest(value) for name, value in fields.items()}
        mark = json.dumps({"offset": offset, "time": time.isoformat(), "digests": digests})
        body = json.dumps(fields, ensure_ascii=False, indent=2).removesuffix("\n}")
        return fields, f'{body},\n  "{MARK}": {mark}\n}}\n'.encode(errors="backslashreplace")

    def _features_at(self, end: Event, latest: Event | None) -> Any:
        if latest is None or latest.offset < end.offset:
            return to_jsonable(latest.data) if latest and is_live(latest, end.time) else None
        with suppress(HistoryPrunedError):
            return to_jsonable(self._keys.load("features", None, NAMESPACE, end.offset))
        return None


def last_session(end: Event) -> dict[str, Any]:
    _, id, task, mode, result = index.entry_of(end)
    return {"session_id": id, "task": task, "mode": mode, "result": result}
