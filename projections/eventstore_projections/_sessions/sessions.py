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
from typing import Any

from eventstore import (
    Duration,
    EventStoreError,
    InvalidInputError,
    LeaseLostError,
    Point,
    Removal,
    Store,
    stream_parts,
)
from eventstore.toolkit import this_process
from eventstore_projections._aio_types import SessionsAio
from eventstore_projections._errors import StateError, UnknownSessionError
from eventstore_projections._keys.keys import Keys
from eventstore_projections._kit.arguments import check_limit, check_store
from eventstore_projections._kit.attribution import attributing
from eventstore_projections._kit.kind import Selection, erase_selected
from eventstore_projections._kit.lease import RELEASED, Lease
from eventstore_projections._kit.text_files import FilePath
from eventstore_projections._sessions import index
from eventstore_projections._sessions.index import (
    CONTINUED,
    DELETED,
    ENDED,
    UPDATED,
    SessionSpan,
)
from eventstore_projections._sessions.ledger.ledger import Ledger
from eventstore_projections._sessions.ledger.state_file import NAMESPACE
from eventstore_projections._sessions.line import printable
from eventstore_projections._sessions.session import Session, checked, replay, start_of, status_of
from eventstore_projections._sessions.summary import format_summary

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

    def get(self, id: str) -> Session | None:
        """The session with this id, unless there is none or it was deleted."""
        stream = index.session_stream(id)
        session = replay(self, stream)
        if session is not None and session.ended_at is None:
            session.status = status_of(self.store, stream)
        return session

    def _of_streams(self, streams: Sequence[str]) -> Sequence[Session]:
        return [session for name in streams if (session := self.get(stream_parts(name)[0]))]

    def list(self) -> Sequence[Session]:
        """All sessions, in the order in which they entered the log."""
        streams = self.store.streams(index.PREFIX)
        return self._of_streams(sorted(streams, key=lambda s: next(self.store.offsets(s), 0)))

    def unfinished(self) -> Sequence[Session]:
        """The sessions that have no result yet, oldest first."""
        return self._of_streams([event.stream for event in index.openings(self.store)])

    def last(self) -> Session | None:
        """The session that ended last, with the result of that end."""
        end = index.last_end(self.store)
        return None if end is None else replay(self, end.stream, end.offset)

    def spans(
        self, after: Point = 0, until: Point | None = None, *, among_last: int | None = None
    ) -> Iterator[SessionSpan]:
        """When sessions ran between two points: those that are open, then the latest ends.

        ``among_last`` bounds the work, by looking at only so many of the latest ends.
        """
        high = self.store.head if until is None else self.store.offset_at(until)
        most = check_limit(among_last, "among_last")
        return index.spans(self.store, self.store.offset_at(after), high, most)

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
        stream = index.session_stream(id)

        def append() -> Session:
            self._check_can_open(id, type)
            if lease is None:
                event = self.store.append(stream, type, data, meta={"session": id})
            else:
                held, version = data | {"process": this_process()}, self.store.version(stream)
                event = lease.take(type, held, expected_version=version, meta={"session": id})
            index.add(self.store, [event])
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
            return self._end(id, data, lease=None)
        self._require(id)
        with attributing(id), Ledger(self.store, directory)._around_end():
            return self._end(id, data, lease=None)

    def _end(self, id: str, data: dict[str, Any], lease: Lease | None) -> Session:
        def append() -> Session:
            session = self._require(id)
            whole = {"task": session.task, "mode": session.mode, "result": "success", **data}
            if lease is not None:
                event = lease.release(ENDED, whole, meta={"session": id})
            elif session.ended_at is None:
                meta = {"session": id, **RELEASED}
                event = self.store.append(index.session_stream(id), ENDED, whole, meta=meta)
            else:
                raise StateError(f"The session {id!r:.200} has ended already. Continue it first.")
            index.add(self.store, [event])
            return self._require(id)

        return self.store.atomically(append)

    def delete(self, id: str) -> None:
        """Take a session off the lists. Its history and its lines in the ledger stay."""

        def append() -> None:
            self._require(id)
            meta = {"session": id, **RELEASED}
            event = self.store.append(index.session_stream(id), DELETED, meta=meta)
            index.add(self.store, [event])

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
            type, data = CONTINUED, checked(metadata=metadata)
        else:
            id, type, data = start_of(task, mode, id, metadata)
        lease = Lease(self.store, index.session_stream(id), self._lease)
        ledger = None if directory is None else Ledger(self.store, directory)
        self.recover()
        self._check_can_open(id, type)
        if ledger is not None:
            ledger.update()
        if not quiet:
            _say(format_summary(self.summary()))
        session, pid = self._open(id, type, data, lease), os.getpid()
        with attributing(id):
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
            data = checked(result=result[:4096] if is_clean else "failure")
            if not is_clean:
                data["error"] = type(error).__name__
            ended_already = suppress(LeaseLostError, UnknownSessionError)
            with ledger._around_end() if ledger else nullcontext(), ended_already:
                vars(session).update(vars(self._end(session.id, data, lease)))
        except EventStoreError as trouble:
            if error is None:
                raise
            error.add_note(f"While the session ended: {printable(str(trouble))}")


def _say(text: str) -> None:
    with suppress(OSError, ValueError):  # a closed stderr is no reason not to work
        if sys.stderr is not None:
            print(text, file=sys.stderr, flush=True)
