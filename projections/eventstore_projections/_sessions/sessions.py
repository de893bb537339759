"""Sessions: one run of an agent, from its start to its result.

    (none, deleted) --start--> open --end--> ended --continue--> open

A session that a process runs holds the lease on its stream. Once that process is gone, whoever
looks next ends the session as ``interrupted``. One without a process stays open until it is ended.

In a project a session has a place: a worktree and a branch. Its line is due where it ended, or, if
somebody ends it from elsewhere, where it last was.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from eventstore import (
    Duration,
    Event,
    EventStoreError,
    InvalidInputError,
    LeaseLostError,
    Point,
    Removal,
    Store,
)
from eventstore.toolkit import parse_time, read_together, this_process
from eventstore_projections._aio_types import SessionsAio
from eventstore_projections._errors import StateError, UnknownSessionError
from eventstore_projections._keys.keys import Keys
from eventstore_projections._keys.worktree import NAMESPACE
from eventstore_projections._kit.arguments import check_limit, check_store
from eventstore_projections._kit.attribution import attributing, project_of
from eventstore_projections._kit.kind import Selection
from eventstore_projections._kit.lease import LEASE, RELEASED, Lease
from eventstore_projections._kit.present import at_one_moment
from eventstore_projections._kit.selection import erase_selected
from eventstore_projections._kit.text_files import FilePath
from eventstore_projections._sessions import index, places
from eventstore_projections._sessions.index import (
    CONTINUED,
    DELETED,
    ENDED,
    UPDATED,
    Place,
    Roster,
)
from eventstore_projections._sessions.ledger.contents import Contents
from eventstore_projections._sessions.ledger.known import end_with_line
from eventstore_projections._sessions.ledger.ledger import Ledger
from eventstore_projections._sessions.ledger.progress_file import ProgressFile, line_due
from eventstore_projections._sessions.ledger.projected import Standing
from eventstore_projections._sessions.line import printable
from eventstore_projections._sessions.session import (
    Session,
    apply,
    checked,
    replay,
    start_of,
    with_statuses,
)
from eventstore_projections._sessions.spans import SessionSpan, as_interrupted, spans, spans_of
from eventstore_projections._sessions.summary import MOST_UNFINISHED, ended_as_dict, format_summary

_LEASE_SECONDS = 300


class Sessions:
    """The sessions of a store. Files are written only where a ``directory`` is taken."""

    def __init__(self, store: Store, *, lease: Duration = _LEASE_SECONDS) -> None:
        """``lease`` is how long a process on another machine may be silent before it is dead."""
        self.store = check_store(store)
        self._lease = lease

    @property
    def aio(self) -> SessionsAio:
        """The same methods for asyncio."""
        return SessionsAio(self)

    # Reading

    def get(self, id: str, at: Point | None = None) -> Session | None:
        """The session with this id, now or at a point, unless there is none or it was deleted."""
        return next(iter(self._of_streams([index.session_stream(id)], at)), None)

    @at_one_moment
    def _of_streams(self, streams: Sequence[str], at: Point | None = None) -> Sequence[Session]:
        events = self.store.read(streams, until=at) if streams else ()
        return with_statuses(self.store, replay(self, events), at)

    def _opened_at(self, offsets: Sequence[int]) -> Sequence[Session]:
        openings = self.store.events_at(offsets, data=False) if offsets else ()
        found = self._of_streams([event.stream for event in openings])
        by_opening = {session._opening.offset: session for session in found if session._opening}
        return [by_opening[offset] for offset in sorted(by_opening)]

    @at_one_moment
    def list(self) -> Sequence[Session]:
        """All sessions, of every branch, in the order in which they entered the log."""
        return self._of_streams(self.store.streams(index.PREFIX))

    def unfinished(self, *, everywhere: bool = False) -> Sequence[Session]:
        """The sessions that have no result yet, oldest first.

        In a project they are those of this worktree and branch, unless ``everywhere``.
        """
        here = None if everywhere else places.here(self.store)
        return read_together(self.store, lambda: self._opened_at(Roster(self.store).open_at(here)))

    @at_one_moment
    def last(self) -> Session | None:
        """The session that ended last, with that end's result; in a project, on this branch."""
        if (project := project_of(self.store)) is None:
            end = index.last_end(self.store)
            return self._as_of(end) if end else None
        file = ProgressFile(self.store, project)
        for line, (stamp, id, task, mode, result) in Contents(file.lines()).latest_sessions():
            if (end := end_with_line(self.store, line)) is None:
                time = parse_time(stamp)
                return Session(self, id, task, mode, {}, time, time, result, "ended")
            if not any(self.store.read(end.stream, types=DELETED, after=end.offset, data=False)):
                return self._as_of(end)
        return None

    def _as_of(self, end: Event) -> Session | None:
        return next(iter(replay(self, self.store.read(end.stream, until=end.offset))), None)

    def spans(
        self, after: Point = 0, until: Point | None = None, *, among_last: int | None = None
    ) -> Iterator[SessionSpan]:
        """When sessions ran between two points: those that are open, then the latest ends.

        ``among_last`` bounds the work, by looking at only so many of the latest ends.
        """
        high = self.store.head if until is None else self.store.offset_at(until)
        most = check_limit(among_last, "among_last")
        return map(self._marked_if_dead, spans(self.store, self.store.offset_at(after), high, most))

    def spans_of(self, id: str, at: Point | None = None) -> Sequence[SessionSpan]:
        """Each time that a session was started or continued, oldest first, now or at a point."""

        def read() -> tuple[str, int, list[SessionSpan]]:
            if (session := self.get(id, at)) is None:
                raise UnknownSessionError(id)
            until = self.store.head if at is None else self.store.offset_at(at)
            stream = index.session_stream(id)
            return session.status, until, spans_of(self.store, stream, session.task, until)

        status, until, found = read_together(self.store, read)
        if status == "interrupted":
            found[-1] = as_interrupted(self.store, found[-1], until)
        return found

    def _marked_if_dead(self, span: SessionSpan) -> SessionSpan:
        session = None if span.end else self.get(span.id)
        is_dead = session is not None and session.status == "interrupted"
        return as_interrupted(self.store, span, self.store.head) if is_dead else span

    def summary(self, *, limit: int | None = None) -> dict[str, Any]:
        """Where things stand: ``phase``, ``last_session``, ``features`` and ``unfinished``.

        With a ``limit``, only so many unfinished ones are read, and ``unfinished_count`` has all.
        """
        keys, most = Keys(self.store), check_limit(limit)
        last, unfinished = read_together(
            self.store, lambda: (self.last(), self._unfinished(Roster(self.store), most))
        )
        return {
            "phase": keys.load("phase", namespace=NAMESPACE),
            "last_session": last and last.as_dict(),
            "features": keys.load("features", namespace=NAMESPACE),
            **unfinished,
        }

    def _unfinished(self, roster: Roster, limit: int | None) -> dict[str, Any]:
        offsets = roster.open_at(places.here(self.store))
        older = 0 if limit is None else max(0, len(offsets) - limit)
        found = [session.as_dict() for session in self._opened_at(offsets[older:])]
        counted = {} if limit is None else {"unfinished_count": older + len(found)}
        return {"unfinished": found, **counted}

    def _summary_text(self, standing: Standing | None) -> str:
        if standing is None:
            return format_summary(self.summary(limit=MOST_UNFINISHED))
        roster, end, fields = standing
        summary = {name: fields.get(name) for name in ("phase", "features")}
        summary["last_session"] = end and ended_as_dict(index.entry_of(end))
        return format_summary(summary | self._unfinished(roster, MOST_UNFINISHED))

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
        return self._open(*start_of(task, mode, id, metadata), lease=None, is_fresh=id is None)

    def resume(self, id: str) -> Session:
        """Continue a session, as ``start`` would begin one. Its next end is a line of its own."""
        self.recover()
        return self._open(id, CONTINUED, {}, lease=None)

    def _open(
        self, id: str, type: str, data: dict[str, Any], lease: Lease | None, is_fresh: bool = False
    ) -> Session:
        """``is_fresh`` says that the id was made up just now, so there is nothing to look for."""
        stream, meta = index.session_stream(id), {"session": id}
        if place := places.here(self.store):
            data = data | {"place": place}

        def append() -> Session:
            session = None if is_fresh else self._check_can_open(id, type)
            version = 0 if is_fresh else self.store.version(stream)
            if lease is None:
                event = self.store.append(stream, type, data, meta=meta, expected_version=version)
            else:
                held = data | {"process": this_process()}
                event = lease.take(type, held, expected_version=version, meta=meta)
            opened = self._enter(session, event)
            opened.status = "open" if lease is None else "running"
            return opened

        return self.store.atomically(append)

    def _enter(self, session: Session | None, event: Event) -> Session:
        """Put an event in the index, and return the session as it leaves it."""
        opening = session and session._opening
        Roster(self.store).add([event], [opening.offset] if opening else [])
        return apply(self, session, event) or self._require(event.meta["session"])

    def _check_can_open(self, id: str, type: str) -> Session | None:
        if type == CONTINUED:
            if (session := self._require(id)).status in ("running", "interrupted"):
                raise StateError(f"The session {id!r:.200} is running. End it first.")
            return session
        if self.get(id) is not None:
            raise InvalidInputError(
                f"There is a session {id!r:.200} already. Continue it, or choose another id."
            )
        return None

    def _require(self, id: str) -> Session:
        if (session := self.get(id)) is None:
            raise UnknownSessionError(id)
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
        data = checked(task=task, mode=mode, metadata=metadata)

        def append() -> Session:
            self._require(id)
            self.store.append(index.session_stream(id), UPDATED, data, meta={"session": id})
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
        data = checked(result=result, metadata=metadata)
        if directory is None:
            return self._end(id, data)
        session, ledger = self._require(id), Ledger(self.store, directory)
        with attributing(self.store, id, ledger._project), ledger._around_end():
            return self._end(id, data | places.title_of(self.store, session))

    def _end(self, id: str, data: dict[str, Any], token: str | None = None) -> Session:
        """Given the ``token`` of a lease, it ends the session only while that still holds it."""
        here = places.here(self.store)

        def append() -> Session:
            session = self._require(id)
            if token and (not session._holder or session._holder.meta[LEASE] != token):
                raise LeaseLostError("Somebody else has ended the session.")
            if session.ended_at is not None:
                raise StateError(f"The session {id!r:.200} has ended already. Continue it first.")
            return self._append_end(session, data, here)

        return self.store.atomically(append)

    def _append_end(self, session: Session, data: dict[str, Any], here: Place | None) -> Session:
        whole = {"task": session.task, "mode": session.mode, "result": "success", **data}
        if place := places.of_end(session._place, here, whole["result"]):
            whole["place"] = place
        meta = {"session": session.id, **RELEASED}
        event = self.store.append(index.session_stream(session.id), ENDED, whole, meta=meta)
        if place:
            self.store.append_many([line_due(event)])
        return self._enter(session, event)

    def delete(self, id: str) -> None:
        """Take a session off the lists. Its history and its lines in the ledger stay."""

        def append() -> None:
            opening, meta = self._require(id)._opening, {"session": id, **RELEASED}
            event = self.store.append(index.session_stream(id), DELETED, meta=meta)
            Roster(self.store).add([event], [opening.offset] if opening else [])

        self.store.atomically(append)

    def erase(self, id: str, *, reason: str = "request", dry_run: bool = False) -> Removal:
        """Make a session as if it never was, and every imported one whose line has that id.

        Events cannot change, so the id stays in the metadata of what the session wrote.
        """
        return erase_selected(
            self.store, lambda: Selection(index.session_streams(self.store, id)), reason, dry_run
        )

    def recover(self) -> Sequence[Session]:
        """End the sessions whose processes are gone as ``interrupted``, and return them."""

        def end_them() -> Sequence[Session]:
            here = places.here(self.store)
            return [self._append_end(it, {"result": "interrupted"}, here) for it in self._dead()]

        return self.store.atomically(end_them) if self._dead() else []

    def _dead(self) -> Sequence[Session]:
        """A process that still runs its oldest session runs the others too."""
        groups = Roster(self.store).by_process()
        oldest = self._opened_at([group[0] for group in groups])
        alive = {it._opening.offset for it in oldest if it._opening and it.status == "running"}
        doubtful = [offset for group in groups if group[0] not in alive for offset in group]
        return [it for it in self._opened_at(doubtful) if it.status == "interrupted"]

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
        is_fresh = id is None
        if task is None and id is not None:
            type, data = CONTINUED, checked(metadata=metadata)
        else:
            id, type, data = start_of(task, mode, id, metadata)
        lease = Lease(self.store, index.session_stream(id), self._lease)
        ledger = None if directory is None else Ledger(self.store, directory)
        project = ledger._project if ledger else None
        with attributing(self.store, None, project):
            self.recover()
            if not is_fresh:
                self._check_can_open(id, type)
            standing = ledger._files.update() if ledger else None
            if not quiet:
                warnings = [f"Warning: {it}" for it in project.warnings()] if project else []
                _say("\n".join([*warnings, self._summary_text(standing)]))
            session, pid = self._open(id, type, data, lease, is_fresh), os.getpid()
        token = session._holder.meta[LEASE] if session._holder else None
        with attributing(self.store, id, project):
            error = None
            try:
                with lease.kept_alive():
                    yield session
            except BaseException as raised:
                error = raised
                raise
            finally:
                if os.getpid() == pid:  # a forked child leaves the session to its parent
                    self._finish(session, error, token, ledger)

    def _finish(
        self,
        session: Session,
        error: BaseException | None,
        token: str | None,
        ledger: Ledger | None,
    ) -> None:
        """Trouble here must not hide the exception that is already on its way."""
        is_clean = error is None or (isinstance(error, SystemExit) and error.code in (None, 0))
        try:
            result = "success" if session.result in (None, "") else str(session.result)
            data = checked(result=result[:4096] if is_clean else "failure")
            if not is_clean:
                data["error"] = type(error).__name__
            ended_already = suppress(LeaseLostError, UnknownSessionError)
            with ledger._around_end() if ledger else nullcontext(), ended_already:
                vars(session).update(vars(self._end(session.id, data, token)))
        except EventStoreError as trouble:
            if error is None:
                raise
            error.add_note(f"While the session ended: {printable(str(trouble))}")


def _say(text: str) -> None:
    with suppress(OSError, ValueError):  # a closed stderr is no reason not to work
        if sys.stderr is not None:
            print(text, file=sys.stderr, flush=True)
