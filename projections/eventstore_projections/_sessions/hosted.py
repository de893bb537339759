"""Sessions that a coding agent's host starts and ends through its hooks.

No process of ours lasts as long as such a session, and the host may run hooks and commands in
sandboxes of their own, so a pid says nothing. What shows that one is alive is its transcript, which
the host writes at every step. Only the time of that file is read.

A host does not say whether the agent did its task, so an end is no ``success`` unless the agent
says so. It is a ``failure`` if the last turn broke off with an error, and otherwise ``ended``.

Hosts name the session to the agent's commands, but not always to an MCP server. A write with no
name goes to the session that was active last, and is marked as a guess.
"""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

from eventstore import Store
from eventstore_projections._aio_types import HostedSessionsAio
from eventstore_projections._errors import FileContentError
from eventstore_projections._kit.attribution import SESSION_VARIABLE, attributing, session_id
from eventstore_projections._kit.text_files import FilePath
from eventstore_projections._sessions.index import CONTINUED, Roster
from eventstore_projections._sessions.ledger.ledger import Ledger
from eventstore_projections._sessions.places import UNTITLED, follow, here
from eventstore_projections._sessions.session import Session, checked
from eventstore_projections._sessions.sessions import Sessions

_TRANSCRIPT, _ERROR, _IS_EXPORTED = "transcript_path", "last_error", "is_exported"
_SILENCE = timedelta(hours=2)
_ID_VARIABLES = ("CODEX_THREAD_ID", "CLAUDE_CODE_SESSION_ID")
_MOST_READ = 20


class HostedSessions:
    """What ``eventstore hook`` does, for the ledger in ``directory``."""

    def __init__(self, store: Store, directory: FilePath = ".") -> None:
        self._sessions, self._ledger = Sessions(store), Ledger(store, directory)
        self._store, self._project = store, self._ledger._project

    @property
    def aio(self) -> HostedSessionsAio:
        """The same methods for asyncio."""
        return HostedSessionsAio(self)

    def start(self, id: str, task: str | None = None, transcript: str | None = None) -> Session:
        """Start or continue a session, and end those that have long been silent as ``interrupted``.

        A host that ``eventstore run`` has started is in a session already, which is returned.
        """
        exports = os.environ.get("CLAUDE_ENV_FILE")  # it is run before each of the agent's commands
        metadata: dict[str, object] = {_TRANSCRIPT: transcript, _IS_EXPORTED: bool(exports)}

        def open_it() -> Session:
            if (known := self._sessions.get(id)) is None:
                return self._sessions.start(task or UNTITLED, id=id, metadata=metadata)
            if known.status == "running":
                return known
            if known.ended_at and known.metadata.get(_ERROR):
                metadata[_ERROR] = None
            return self._sessions._open(id, CONTINUED, checked(metadata), lease=None)

        def end_silent_ones() -> None:
            for session in self._open_ones(everywhere=True):
                if session.id != id and self._is_silent(session):
                    self._sessions.end(session.id, "interrupted")

        with attributing(self._store, None, self._project):
            self._sessions.recover()
            self._store.atomically(end_silent_ones)
            session = self._run_around() or self._store.atomically(open_it)
        if exports:
            with suppress(OSError), open(exports, "a", encoding="utf-8", newline="\n") as file:
                file.write(f"\nexport {SESSION_VARIABLE}={shlex.quote(session.id)}\n")
        with suppress(FileContentError):  # the brief says so, and the agent may be there to mend it
            self._ledger.update()
        return session

    def end_turn(self, id: str, error: str | None = None) -> None:
        """Record the files as a turn has left them, and the error at which it broke off, if any."""
        if (session := self._still_open(id)) and session.metadata.get(_ERROR) != error:
            self._sessions.update(id, metadata={_ERROR: error})
        own = id if session else None
        with attributing(self._store, own, self._project), suppress(FileContentError):
            self._ledger.update(files=False)

    def end(self, id: str, reason: str | None = None) -> Session | None:
        """End a session as ``ended`` or with its last turn's failure, unless it has ended."""
        if (session := self._still_open(id)) is None:
            return None
        result = f"failure: {error:.100}" if (error := session.metadata.get(_ERROR)) else "ended"
        metadata = {"reason": reason} if reason else None
        return self._sessions.end(id, result, metadata=metadata, directory=self._ledger.directory)

    def _still_open(self, id: str) -> Session | None:
        """The hook has heard from it, so it is alive, and it is here."""
        if (session := self._sessions.get(id)) is None:
            return None
        with attributing(self._store, id, self._project):
            if session.result == "interrupted":  # it was only silent
                session = self._sessions.resume(id)
            follow(self._store, from_anywhere=True)
        return session if session.status == "open" else None

    @contextmanager
    def acting(self, id: str | None = None, *, as_server: bool = False) -> Iterator[None]:
        """Attribute a block's writes to a session: this one, or else the agent's own.

        That is the one that the environment names, or else a guess. A server can outlive the
        session that it was started in, so ``as_server`` takes only one that is open.
        """
        with attributing(self._store, None, self._project):
            known = id or session_id(self._store) or self._named_by_host(as_server)
            id = known or self._guess(as_server)
        with attributing(self._store, id, self._project, is_guess=not known):
            yield

    def _named_by_host(self, only_open: bool) -> str | None:
        named = filter(None, map(self._sessions.get, ids_from_host()))
        return next((it.id for it in named if not (only_open and it.ended_at)), None)

    def _guess(self, as_server: bool) -> str | None:
        """A command is not the agent's if it has a terminal, or lacks what the agent's all get."""
        if not as_server and sys.stdin is not None and sys.stdin.isatty():
            return None
        alive = (it for it in self._open_ones(everywhere=False) if not self._is_silent(it))
        found = [it for it in alive if as_server or not it.metadata.get(_IS_EXPORTED)]
        return max(found, key=_last_sign).id if found else None

    def _is_silent(self, session: Session) -> bool:
        return _last_sign(session) < self._store.now() - _SILENCE

    def _run_around(self) -> Session | None:
        session = (id := session_id(self._store)) and self._sessions.get(id)
        return session if session and session.status == "running" else None

    def _open_ones(self, *, everywhere: bool) -> list[Session]:
        """The oldest few of all, or the newest few of this worktree, on whichever branch."""
        roster, place = Roster(self._store), here(self._store)
        offsets = [offset for offset, (process, _) in roster.open.items() if not process]
        found = self._sessions._opened_at(
            offsets[:_MOST_READ] if everywhere else offsets[-_MOST_READ:]
        )
        root = None if everywhere or place is None else place["root"]
        return [it for it in found if _TRANSCRIPT in it.metadata and root in (None, it.worktree)]


def ids_from_host() -> list[str]:
    return list(filter(None, map(os.environ.get, _ID_VARIABLES)))


def _last_sign(session: Session) -> datetime:
    opened = session._opening.time if session._opening else session.started_at
    with suppress(OSError, TypeError, ValueError):
        written = os.path.getmtime(session.metadata[_TRANSCRIPT] or "")
        return max(opened, datetime.fromtimestamp(written, UTC))
    return opened
