"""Which session a write belongs to.

A session belongs to one store, and a write to that store is its own if it is made:

1. in its ``with`` block, or in a task or thread that has a copy of that block's context;
2. by a thread that works for it. Python does not pass the context on to a thread, nor say who
   started one. So this holds only for a session that is the whole program's: opened by the main
   thread, outside any event loop. It then takes the threads started since, and a pool's workers;
3. in a process that ``$EVENTSTORE_SESSION`` names it to.

Where the session is only guessed (see ``_sessions/hosted``), each write says so.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from eventstore import InvalidInputError, Store, stream_name
from eventstore_projections._kit.project import (
    LOCATION_VARIABLE,
    Project,
    is_same_location,
    opened_for,
    settings_above,
)

SESSION_VARIABLE = "EVENTSTORE_SESSION"
GUESSED = "session_guessed"


@dataclass(eq=False)
class _Block:
    location: str
    id: str | None
    project: Project | None
    is_guess: bool
    is_open: bool = True


_entered: ContextVar[tuple[_Block, ...]] = ContextVar("_entered", default=())
"""The blocks that this thread or task is in, the innermost first."""

_of_the_program: dict[_Block, set[threading.Thread]] = {}
"""The main thread's blocks, each with the threads that were there before it."""

_inherited: WeakKeyDictionary[Store, tuple[str, bool]] = WeakKeyDictionary()
"""The last id from the environment that a store was asked about, and whether it is that store's."""


@contextmanager
def attributing(
    store: Store, id: str | None, project: Project | None = None, *, is_guess: bool = False
) -> Iterator[None]:
    """For a block, work on ``store`` in this session and this worktree, where they are given."""
    block, outer = _Block(store.location, id, project, is_guess), _entered.get()
    _entered.set((block, *outer))
    if threading.current_thread() is threading.main_thread() and not is_in_event_loop():
        _of_the_program[block] = set(threading.enumerate())
    try:
        yield
    finally:
        block.is_open = False  # for a task that outlives it
        _of_the_program.pop(block, None)
        _entered.set(outer)


def is_in_event_loop() -> bool:
    try:
        return bool(sys.modules["asyncio"].get_running_loop())
    except (KeyError, AttributeError, RuntimeError):
        return False


def _blocks() -> Sequence[_Block]:
    if (entered := _entered.get()) or not _of_the_program:
        return entered and [block for block in entered if block.is_open]
    thread = threading.current_thread()
    if thread.name.startswith("eventstore-") or is_in_event_loop():
        return ()  # it works for a task, which would have had the context
    target = getattr(thread, "_target", None)
    is_pooled = getattr(target, "__module__", None) == "concurrent.futures.thread"
    newest_first = reversed(_of_the_program.copy().items())
    return [block for block, earlier in newest_first if is_pooled or thread not in earlier]


def session_id(store: Store) -> str | None:
    id: str | None = _session_meta(store).get("session")
    return id


def _session_meta(store: Store) -> dict[str, Any]:
    for block in _blocks():
        if block.id and block.location == store.location:
            return {"session": block.id, GUESSED: True} if block.is_guess else {"session": block.id}
    if not (inherited := os.environ.get(SESSION_VARIABLE)):
        return {}
    if (known := _inherited.get(store)) is None or known[0] != inherited:
        known = _inherited[store] = inherited, _is_meant_for(store, inherited)
    return {"session": inherited} if known[1] else {}


def _is_meant_for(store: Store, id: str) -> bool:
    """The variable may be a free label, for every store, unless the environment names one."""
    if location := os.environ.get(LOCATION_VARIABLE):
        if is_same_location(location, store.location):
            return True
    elif settings_above(".") is None:
        return True
    return bool(store.version(stream_name("session", id)))


def project_of(store: Store) -> Project | None:
    """The worktree in which ``store`` is used: the current session's, or the one it is open for."""
    for block in _blocks():
        if block.project is not None and block.location == store.location:
            return block.project
    return opened_for(store)


def attributed(
    store: Store, meta: Mapping[str, Any] | None = None, **fields: Any
) -> dict[str, Any]:
    """Metadata for an event: the store's current session, ``meta``, and the ``fields`` not None."""
    merged = _session_meta(store)
    if meta is not None:
        if not isinstance(meta, Mapping) or not fields.keys().isdisjoint(meta):
            raise InvalidInputError(f"meta must be a dict without the keys {sorted(fields)}.")
        merged = dict(meta) if "session" in meta else {**merged, **meta}
    merged.update((name, value) for name, value in fields.items() if value is not None)
    return merged
