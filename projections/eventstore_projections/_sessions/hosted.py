"""Sessions that a coding agent's host starts and ends through its hooks.

No process of ours lasts as long as such a session, and the host may run hooks and commands in
sandboxes of their own, so a pid says nothing. What shows that one is alive is its transcript, which
the host writes at every step. Only the time of that file is read.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

from eventstore import Store
from eventstore_projections._aio_types import HostedSessionsAio
from eventstore_projections._errors import FileContentError
from eventstore_projections._kit.attribution import attributing, session_id
from eventstore_projections._kit.text_files import FilePath
from eventstore_projections._sessions.index import CONTINUED, Roster
from eventstore_projections._sessions.ledger.ledger import Ledger
from eventstore_projections._sessions.places import here
from eventstore_projections._sessions.session import Session, checked
from eventstore_projections._sessions.sessions import Sessions

_TASK = "Agent session"
_TRANSCRIPT = "transcript_path"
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
        metadata = {_TRANSCRIPT: transcript}

        def open_it() -> Session:
            if (known := self._sessions.get(id)) is None:
                return self._sessions.start(task or _TASK, id=id, metadata=metadata)
            if known.status == "running":
                return known
            return self._sessions._open(id, CONTINUED, checked(metadata), lease=None)

        def end_silent_ones() -> None:
            for session in self._open_ones(everywhere=True):
                if session.id != id and _last_sign(session) < self._store.now() - _SILENCE:
                    self._sessions.end(session.id, "interrupted")

        with attributing(self._store, None, self._project):
            self._sessions.recover()
            self._store.atomically(end_silent_ones)
            session = self._run_around() or self._store.atomically(open_it)
        with suppress(FileContentError):  # the brief says so, and the agent may be there to mend it
            self._ledger.update()
        return session

    def end(self, id: str, reason: str | None = None) -> Session | None:
        """End a session, unless it has ended. One with no task takes its last commit's subject."""
        session = self._sessions.get(id)
        if session and session.result == "interrupted":  # it was only silent
            session = self._sessions.resume(id)
        if session is None or session.status != "open":
            return None
        if session.task == _TASK and (subject := self._last_subject(session)):
            self._sessions.update(id, task=subject)
        metadata = {"reason": reason} if reason else None
        return self._sessions.end(id, metadata=metadata, directory=self._ledger.directory)

    @contextmanager
    def acting(self, id: str | None = None, *, guess: bool = True) -> Iterator[None]:
        """Attribute a block's writes to a session: this one, or else the agent's own.

        That is the one that the environment names; or with ``guess``, of those that hooks have
        opened here, the one that was last active.
        """
        with attributing(self._store, None, self._project):
            id = id or session_id(self._store) or self._named_by_host()
            if id is None and guess and (found := self._open_ones(everywhere=False)):
                id = max(found, key=_last_sign).id
        with attributing(self._store, id, self._project):
            yield

    def _named_by_host(self) -> str | None:
        ids = filter(None, map(os.environ.get, _ID_VARIABLES))
        return next((id for id in ids if self._sessions.get(id)), None)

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

    def _last_subject(self, session: Session) -> str | None:
        git = self._project and self._project._git
        if not git or git.commit() == session.commit_before:
            return None
        since = f"--since={session.started_at:%Y-%m-%dT%H:%M:%SZ}"
        return (git.ask("log", "-1", "--no-show-signature", "--format=%s", since) or "").strip()


def _last_sign(session: Session) -> datetime:
    opened = session._opening.time if session._opening else session.started_at
    with suppress(OSError, TypeError, ValueError):
        written = os.path.getmtime(session.metadata[_TRANSCRIPT] or "")
        return max(opened, datetime.fromtimestamp(written, UTC))
    return opened
