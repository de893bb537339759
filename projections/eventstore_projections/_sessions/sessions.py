"""Sessions: one run of an agent, from its start to its result.

    (none, deleted) --start--> open --end--> ended --continue--> open

A session that a process runs holds the lease on its stream. Once that process is gone, whoever
looks next ends the session as ``interrupted``. One without a process stays open until it is ended.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from eventstore import (
    Duration,
    Event,
    EventStoreError,
    InvalidInputError,
    LeaseLostError,
    NewEvent,
    Store,
    stream_parts,
)
from eventstore.toolkit import Aio, check_name
from eventstore_projections._common.attribution import current_session, open_sessions
from eventstore_projections._common.deadlines import has_expired
from eventstore_projections._common.lease import RELEASED, Lease, holding
from eventstore_projections._common.plain import check_store
from eventstore_projections._common.text import FilePath
from eventstore_projections._errors import StateError
from eventstore_projections._sessions import roster
from eventstore_projections._sessions.ledger import Ledger
from eventstore_projections._sessions.ledger_line import printable, time_of
from eventstore_projections._sessions.process import is_alive, this_process
from eventstore_projections._sessions.roster import (
    CONTINUED,
    DELETED,
    ENDED,
    IMPORTED,
    STARTED,
    UPDATED,
)
from eventstore_projections._sessions.state_file import NAMESPACE
from eventstore_projections._sessions.summary import format_summary
from eventstore_projections._state.keys import Keys

_LEASE_SECONDS = 300
_TYPES = (STARTED, UPDATED, CONTINUED, ENDED, IMPORTED, DELETED)


class UnknownSessionError(StateError, LookupError):
    """No session has that id."""


def unknown_session(id: str) -> UnknownSessionError:
    return UnknownSessionError(f"There is no session {id!r:.200}. See `eventstore session list`.")


@dataclass
class Session:
    """A session as it was when read. Within ``Sessions.run``, set ``result`` to choose it."""

    _sessions: Sessions = field(repr=False, compare=False)
    id: str
    task: str
    mode: str
    metadata: dict[str, Any]
    started_at: datetime
    ended_at: datetime | None = None
    result: str | None = None
    status: str = "open"
    """``open``, ``running`` in a process, ``ended``, or ``interrupted`` and not yet so recorded."""

    def update(self, **metadata: Any) -> None:
        """Add to the session's metadata."""
        self.metadata = self._sessions.update(self.id, metadata=metadata).metadata

    def end(self, result: str = "success") -> None:
        """End the session now."""
        vars(self).update(vars(self._sessions.end(self.id, result)))

    def as_dict(self) -> dict[str, Any]:
        """The fields, with the id as ``session_id``."""
        fields = {name: value for name, value in vars(self).items() if name != "_sessions"}
        return {"session_id": fields.pop("id"), **fields}


class Sessions:
    """The sessions of a store. Files are written only where a ``directory`` is taken."""

    def __init__(self, store: Store, *, lease: Duration = _LEASE_SECONDS) -> None:
        """``lease`` is how long a process on another machine may be silent before it is dead."""
        self.store = check_store(store)
        self._lease = lease

    @property
    def aio(self) -> Aio:
        """The same methods for asyncio."""
        return Aio(self)

    # Reading

    def get(self, id: str) -> Session | None:
        """The session with this id, unless there is none or it was deleted."""
        stream = roster.session_stream(id)
        session = None
        for event in self.store.read(stream, types=_TYPES):
            session = self._apply(session, event)
        if session is not None and session.ended_at is None:
            session.status = self._status(stream)
        return session

    def _apply(self, session: Session | None, event: Event) -> Session | None:
        data = event.data
        if event.type in (STARTED, IMPORTED):
            time = time_of(data["time"]) if event.type == IMPORTED else event.time
            session = Session(self, stream_parts(event.stream)[0], "", "", {}, time)
        if session is None or event.type == DELETED:
            return None
        session.task, session.mode = data.get("task", session.task), data.get("mode", session.mode)
        session.metadata |= data.get("metadata", {})
        if event.type == CONTINUED:
            session.status, session.result, session.ended_at = "open", None, None
        elif event.type != UPDATED and event.type != STARTED:
            time = session.started_at if event.type == IMPORTED else event.time
            session.status, session.result, session.ended_at = "ended", data["result"], time
        return session

    def _status(self, stream: str) -> str:
        holder = holding(self.store, stream)
        if holder is None:
            return "open"
        opening = next(self.store.read(stream, types=(STARTED, CONTINUED), reverse=True), None)
        process = opening and opening.data.get("process")
        alive = is_alive(process) if process else None
        if alive is None:
            alive = not has_expired(holder, self.store.now())
        return "running" if alive else "interrupted"

    def _of_streams(self, streams: Sequence[str]) -> Sequence[Session]:
        return [session for name in streams if (session := self.get(stream_parts(name)[0]))]

    def list(self) -> Sequence[Session]:
        """All sessions, in the order in which they entered the log."""
        streams = self.store.streams(roster.PREFIX)
        return self._of_streams(sorted(streams, key=lambda s: next(self.store.offsets(s), 0)))

    def unfinished(self) -> Sequence[Session]:
        """The sessions that have no result yet, oldest first."""
        return self._of_streams([event.stream for event in roster.openings(self.store)])

    def last(self) -> Session | None:
        """The session that ended last, with the result of that end."""
        end = roster.last_end(self.store)
        session = None
        for event in self.store.read(end.stream, types=_TYPES, until=end.offset) if end else ():
            session = self._apply(session, event)
        return session

    def summary(self) -> dict[str, Any]:
        """Where things stand: ``phase``, ``last_session``, ``features`` and ``unfinished``."""
        keys, last = Keys(self.store), self.last()
        return {
            "phase": keys.load("phase", namespace=NAMESPACE),
            "last_session": last and last.as_dict(),
            "features": keys.load("features", namespace=NAMESPACE),
            "unfinished": [session.as_dict() for session in self.unfinished()],
        }

    # Writing

    def start(
        self,
        task: str,
        mode: str = "normal",
        id: str | None = None,
        *,
        metadata: Mapping[str, Any] | None = None,
    ) -> Session:
        """Start a session that belongs to no process, and stays open until it is ended."""
        return self._open(*start_of(task, mode, id, metadata), lease=None)

    def resume(self, id: str) -> Session:
        """Continue a session, as ``start`` would begin one. Its next end is a line of its own."""
        self.recover()
        return self._open(id, CONTINUED, {}, lease=None)

    def _open(self, id: str, type: str, data: dict[str, Any], lease: Lease | None) -> Session:
        stream = roster.session_stream(id)

        def append() -> Session:
            self._check_can_open(id, type)
            if lease is None:
                event = self.store.append(stream, type, data, meta={"session": id})
            else:
                held, version = data | {"process": this_process()}, self.store.version(stream)
                event = lease.take(type, held, expected_version=version, meta={"session": id})
            roster.note(self.store, [event])
            return self._require(id)

        return self.store.atomically(append)

    def _check_can_open(self, id: str, type: str) -> None:
        if type == CONTINUED:
            if self._require(id).status in ("running", "interrupted"):
                raise StateError(f"The session {id!r:.200} is running. End it first.")
        elif self.get(id) is not None:
            raise InvalidInputError(
                f"There is a session {id!r:.200} already. Continue it, or choose another id."
            )

    def _require(self, id: str) -> Session:
        if (session := self.get(id)) is None:
            raise unknown_session(id)
        return session

    def update(
        self,
        id: str,
        *,
        task: str | None = None,
        mode: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Session:
        """Change the task or the mode, or add to the metadata. Lines in the ledger stay."""
        data = _fields(task=task, mode=mode, metadata=metadata)

        def append() -> Session:
            self._require(id)
            self.store.append(roster.session_stream(id), UPDATED, data, meta={"session": id})
            return self._require(id)

        return self.store.atomically(append)

    def end(
        self,
        id: str,
        result: str = "success",
        *,
        metadata: Mapping[str, Any] | None = None,
        directory: FilePath | None = None,
    ) -> Session:
        """Record a session's result: ``success``, ``failure``, ``blocked`` or any text.

        With a ``directory``, it also brings the ledger's files there up to date.
        """
        data = _fields(result=result, metadata=metadata)
        if directory is None:
            return self._end(id, data, lease=None)
        self._require(id)
        with _attributing(id), Ledger(self.store, directory)._around_end():
            return self._end(id, data, lease=None)

    def _end(self, id: str, data: dict[str, Any], lease: Lease | None) -> Session:
        def append() -> Session:
            session = self._require(id)
            whole = {"task": session.task, "mode": session.mode, "result": "success", **data}
            if lease is not None:
                event = lease.release(ENDED, whole, meta={"session": id})
            elif session.ended_at is None:
                meta = {"session": id, **RELEASED}
                event = self.store.append(roster.session_stream(id), ENDED, whole, meta=meta)
            else:
                raise StateError(f"The session {id!r:.200} has ended already. Continue it first.")
            roster.note(self.store, [event])
            return self._require(id)

        return self.store.atomically(append)

    def delete(self, id: str) -> None:
        """Take a session off the lists. Its history and its lines in the ledger stay."""

        def append() -> None:
            self._require(id)
            meta = {"session": id, **RELEASED}
            event = self.store.append(roster.session_stream(id), DELETED, meta=meta)
            roster.note(self.store, [event])

        self.store.atomically(append)

    def recover(self) -> Sequence[Session]:
        """End the sessions whose processes are gone as ``interrupted``, and return them."""

        def dead() -> Sequence[Session]:
            return [session for session in self.unfinished() if session.status == "interrupted"]

        def end_them() -> Sequence[Session]:
            return [self.end(session.id, "interrupted") for session in dead()]

        return self.store.atomically(end_them) if dead() else []

    # Running

    @contextmanager
    def run(
        self,
        task: str | None = None,
        mode: str = "normal",
        id: str | None = None,
        *,
        metadata: Mapping[str, Any] | None = None,
        directory: FilePath | None = ".",
        quiet: bool = False,
    ) -> Iterator[Session]:
        """Run a block as a session: a new one, or with an ``id`` and no ``task`` a continued one.

        It prints the summary to stderr unless ``quiet``, and keeps ``STATE.json`` and
        ``PROGRESS.md`` in ``directory`` unless that is ``None``. An exception is a ``failure``.
        """
        if task is None and id is not None:
            type, data = CONTINUED, _fields(metadata=metadata)
        else:
            id, type, data = start_of(task, mode, id, metadata)
        lease = Lease(self.store, roster.session_stream(id), self._lease)
        ledger = None if directory is None else Ledger(self.store, directory)
        self.recover()
        self._check_can_open(id, type)
        if ledger is not None:
            ledger.update()
        if not quiet:
            _say(format_summary(self.summary()))
        session, pid = self._open(id, type, data, lease), os.getpid()
        with _attributing(id):
            error = None
            try:
                with lease.kept_alive():
                    yield session
            except BaseException as raised:
                error = raised
                raise
            finally:
                if os.getpid() == pid:  # a forked child leaves the session to its parent
                    self._finish(session, error, lease, ledger)

    def _finish(
        self, session: Session, error: BaseException | None, lease: Lease, ledger: Ledger | None
    ) -> None:
        """Trouble here must not hide the exception that is already on its way."""
        is_clean = error is None or (isinstance(error, SystemExit) and error.code in (None, 0))
        try:
            result = "success" if session.result in (None, "") else str(session.result)
            data = _fields(result=result[:4096] if is_clean else "failure")
            if not is_clean:
                data["error"] = type(error).__name__
            ended_already = suppress(LeaseLostError, UnknownSessionError)
            with ledger._around_end() if ledger else nullcontext(), ended_already:
                vars(session).update(vars(self._end(session.id, data, lease)))
        except EventStoreError as trouble:
            if error is None:
                raise
            error.add_note(f"While the session ended: {printable(str(trouble))}")


def start_of(
    task: str | None, mode: str, id: str | None, metadata: Mapping[str, Any] | None
) -> tuple[str, str, dict[str, Any]]:
    """The id, the type and the data of the event that starts a session, all checked."""
    if task is None or mode is None:
        raise InvalidInputError("A session needs a task and a mode.")
    id = os.urandom(6).hex() if id is None else _fields(id=id)["id"]
    if not id.isprintable():
        raise InvalidInputError(f"A session's id must be printable text, not {id!r:.200}.")
    return id, STARTED, _fields(task=task, mode=mode, metadata=metadata)


def _fields(metadata: Mapping[str, Any] | None = None, **texts: str | None) -> dict[str, Any]:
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
        fields["metadata"] = NewEvent("", "", dict(metadata)).data  # refuses what cannot be stored
    return fields


@contextmanager
def _attributing(id: str) -> Iterator[None]:
    outer = current_session.get()
    current_session.set(id)
    open_sessions.append(id)
    try:
        yield
    finally:
        open_sessions.remove(id)
        current_session.set(outer)


def _say(text: str) -> None:
    with suppress(OSError, ValueError):  # a closed stderr is no reason not to work
        if sys.stderr is not None:
            print(text, file=sys.stderr, flush=True)
