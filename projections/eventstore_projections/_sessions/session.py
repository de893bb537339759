"""One session: what its events add up to, and what may go into them."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, partial
from typing import Any, Literal, Protocol

from eventstore import Event, InvalidInputError, Point, Store, stream_parts
from eventstore.toolkit import check_name, is_alive, parse_time
from eventstore_projections._aio_types import SessionAio
from eventstore_projections._kit.arguments import as_stored
from eventstore_projections._kit.deadlines import has_expired
from eventstore_projections._kit.lease import LEASE
from eventstore_projections._sessions.index import (
    CONTINUED,
    DELETED,
    ENDED,
    IMPORTED,
    STARTED,
    UPDATED,
    Place,
)

_TYPES = (STARTED, UPDATED, CONTINUED, ENDED, IMPORTED, DELETED)
_OF_A_PROJECT = ("worktree", "branch", "commit_before", "commit_after")
_EXITS = (["exit_status"], ["signal"])  # the update with which `eventstore run` precedes a failure


class _Source(Protocol):
    """The ``Sessions`` that a session was read from."""

    store: Store

    def update(self, id: str, *, metadata: Mapping[str, Any]) -> Session: ...

    def end(self, id: str, result: str) -> Session: ...


@dataclass
class Session:
    """A session as it was when read. Within ``Sessions.run``, set ``result`` to choose it."""

    _sessions: _Source = field(repr=False, compare=False)
    id: str
    task: str
    mode: str
    metadata: dict[str, Any]
    started_at: datetime
    ended_at: datetime | None = None
    result: str | None = None
    status: Literal["open", "running", "interrupted", "ended"] = "open"
    """``running`` is in a process; ``interrupted`` has lost it, which is not yet recorded."""
    worktree: str | None = None
    """In a project, its root folder where the session ran."""
    branch: str | None = None
    """In a project, the branch that the session was last on."""
    commit_before: str | None = None
    commit_after: str | None = None
    error: str | None = None
    """The class of the exception that ended it."""
    _exit: str | None = field(default=None, repr=False, compare=False)
    """The name in ``metadata`` that says how its program exited, which a new run outdates."""
    _place: Place | None = field(default=None, repr=False, compare=False)
    _opening: Event | None = field(default=None, repr=False, compare=False)
    """While it is open, the event that started or continued it."""
    _holder: Event | None = field(default=None, repr=False, compare=False)
    """While a process has it, the event that last took or extended its lease."""

    @property
    def aio(self) -> SessionAio:
        """The same methods for asyncio."""
        return SessionAio(self)

    def update(self, /, **metadata: Any) -> None:
        """Add to the session's metadata."""
        self.metadata = self._sessions.update(self.id, metadata=metadata).metadata

    def end(self, result: str = "success") -> None:
        """End the session now."""
        vars(self).update(vars(self._sessions.end(self.id, result)))

    def as_dict(self) -> dict[str, Any]:
        """The fields, with the id as ``session_id``. Those of a project are there only in one."""
        hidden: tuple[str, ...] = _OF_A_PROJECT if self._place is None else ()
        hidden += () if self.error else ("error",)
        fields = {n: it for n, it in vars(self).items() if n[0] != "_" and n not in hidden}
        return {"session_id": fields.pop("id"), **fields}


def replay(sessions: _Source, events: Iterable[Event]) -> list[Session]:
    """The sessions that these events make, in the order of their first events."""
    found: dict[str, Session | None] = {}
    for event in events:
        found[event.stream] = apply(sessions, found.get(event.stream), event)
    return [session for session in found.values() if session is not None]


def apply(sessions: _Source, session: Session | None, event: Event) -> Session | None:
    data = event.data
    if event.type in (STARTED, IMPORTED):
        time = parse_time(data["time"]) if event.type == IMPORTED else event.time
        session = Session(sessions, stream_parts(event.stream)[0], "", "", {}, time)
    if session is None or event.type == DELETED:
        return None
    if LEASE in event.meta:
        session._holder = event if event.meta[LEASE] else None
    if event.type not in _TYPES:
        return session
    session.task, session.mode = data.get("task", session.task), data.get("mode", session.mode)
    if event.type == CONTINUED and session._exit and session.result == "failure":
        session.metadata.pop(session._exit, None)
    session.metadata |= (metadata := data.get("metadata", {}))
    if event.type != ENDED:
        session._exit = next(iter(metadata)) if [*metadata] in _EXITS else None
    if place := data.get("place"):
        session._place, session.worktree, session.branch = place, place["root"], place["branch"]
        session.commit_after = place["commit"] if event.type == ENDED else None
        if event.type == STARTED:
            session.commit_before = place["commit"]
    if event.type in (STARTED, CONTINUED):
        session.status, session.result, session.ended_at = "open", None, None
        session._opening, session.error = event, None
    elif event.type in (ENDED, IMPORTED):
        time = session.started_at if event.type == IMPORTED else event.time
        session.status, session.result, session.ended_at = "ended", data["result"], time
        session._opening, session.error = None, data.get("error")
    return session


def with_statuses(store: Store, sessions: list[Session], at: Point | None = None) -> list[Session]:
    """Say of those that a process holds whether it still runs. Of the past, the lease tells."""
    now = cache(store.now if at is None else partial(store.time_at, at))
    is_there = cache(lambda process: is_alive(dict(process)) if process else None)
    for session in sessions:
        if session._opening is not None and session._holder is not None:
            process = session._opening.data.get("process", {}) if at is None else {}
            alive = is_there(tuple(process.items()))
            if alive is None:
                alive = not has_expired(session._holder, now())
            session.status = "running" if alive else "interrupted"
    return sessions


def start_of(
    task: str | None, mode: str, id: str | None, metadata: Mapping[str, Any] | None
) -> tuple[str, str, dict[str, Any]]:
    """The id, the type and the data of the event that starts a session, all checked."""
    if task is None or mode is None:
        raise InvalidInputError("A session needs a task and a mode.")
    id = os.urandom(6).hex() if id is None else checked(id=id)["id"]
    if not id.isprintable():
        raise InvalidInputError(f"A session's id must be printable text, not {id!r:.200}.")
    return id, STARTED, checked(task=task, mode=mode, metadata=metadata)


def checked(metadata: Mapping[str, Any] | None = None, **texts: str | None) -> dict[str, Any]:
    """Those of a session's fields that are given, once they are checked."""
    fields: dict[str, Any] = {}
    for name, text in texts.items():
        if text is not None:
            limit = {"limit": sys.maxsize} if name == "task" else {}
            fields[name] = check_name(text, f"A session's {name}", **limit)
            if not text and name != "task":
                raise InvalidInputError(f"A session's {name} must not be empty.")
    if metadata is not None:
        if not isinstance(metadata, Mapping):
            raise InvalidInputError("A session's metadata must be a dict.")
        fields["metadata"] = as_stored(dict(metadata))
    return fields
