"""Which session a write belongs to."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from eventstore import InvalidInputError

SESSION_VARIABLE = "EVENTSTORE_SESSION"

_current_session: ContextVar[str | None] = ContextVar("_current_session", default=None)
"""The session whose ``with`` block this thread or task is in."""

_open_sessions: list[str] = []
"""All that this process is in. While there is just one, other threads' writes are its too."""


@contextmanager
def attributing(id: str) -> Iterator[None]:
    outer = _current_session.get()
    _current_session.set(id)
    _open_sessions.append(id)
    try:
        yield
    finally:
        _open_sessions.remove(id)
        _current_session.set(outer)


def session_id() -> str | None:
    if (session := _current_session.get()) is not None:
        return session
    only = _open_sessions[:2]
    return only[0] if len(only) == 1 else os.environ.get(SESSION_VARIABLE) or None


def attributed(meta: Mapping[str, Any] | None = None, **fields: Any) -> dict[str, Any]:
    """Metadata for an event: the current session, ``meta``, and those ``fields`` that are set."""
    session = session_id()
    merged: dict[str, Any] = {} if session is None else {"session": session}
    if meta is not None:
        if not isinstance(meta, Mapping) or not fields.keys().isdisjoint(meta):
            raise InvalidInputError(f"meta must be a dict without the keys {sorted(fields)}.")
        merged.update(meta)
    merged.update((name, value) for name, value in fields.items() if value is not None)
    return merged
