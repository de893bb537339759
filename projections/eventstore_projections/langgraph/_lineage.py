"""A run that outlives its thread must not bring it back.

A checkpoint whose parent is gone is refused. A subgraph's first has no parent, only a *caller*: the
root checkpoint whose step runs it. That may be stored a moment later, or with ``durability="exit"``
never, so the log cannot tell a deleted caller from one that is yet to come. But a run has one
saver, which remembers what it has seen. Writes are not refused, but taken back once found lost.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from eventstore import ConflictError, VersionConflictError, stream_parts
from eventstore_projections.threads._events import Saved
from eventstore_projections.threads._index import Key, ThreadIndex

_REMEMBERED = 10_000


class _Recent:
    """A set that forgets what was not added lately. Each step is atomic, so it needs no lock."""

    def __init__(self) -> None:
        self._new: set[Hashable] = set()
        self._old: set[Hashable] = set()

    def add(self, item: Hashable) -> None:
        if len(self._new) >= _REMEMBERED:
            self._old, self._new = self._new, set()
        self._new.add(item)

    def discard(self, item: Hashable) -> None:
        self._new.discard(item)
        self._old.discard(item)

    def __contains__(self, item: Hashable) -> bool:
        return item in self._new or item in self._old


class Lineage:
    def __init__(self) -> None:
        self._threads = _Recent()  # those that had a root checkpoint when it last looked
        self._roots = _Recent()
        self._lost = _Recent()  # checkpoints that were deleted under a run, or refused for that

    def note_seen(self, stream: str, root_id: str | None) -> None:
        """Note a root checkpoint that was read or stored, or that the thread has none."""
        if root_id is None:
            self._threads.discard(stream)
        else:
            self._threads.add(stream)
            self._roots.add((stream, root_id))
            self._lost.discard((stream, root_id))

    def has_seen(self, stream: str, root_id: str) -> bool:
        return (stream, root_id) in self._roots

    def note_if_deleted(self, index: ThreadIndex, root_id: str) -> None:
        """For a checkpoint that was seen. Writes to it may be the last that its run does."""
        if ("", root_id) not in index.entries and not index.was_pruned():
            self._lost.add((index.stream, root_id))

    def check(self, index: ThreadIndex, saved: Saved, is_fork: bool) -> None:
        """Refuse a checkpoint if what it goes on from is gone."""
        if (missing := self._missing(index, saved)) is None:
            return
        if not index.was_pruned():
            for id in filter(None, (missing, saved.id, _caller(saved.metadata.get("parents")))):
                if ("", id) not in index.entries:
                    self._lost.add((index.stream, id))
        elif index.find("") and not is_fork:
            raise _overtaken(index)
        raise ConflictError(
            f"Thread {_name(index)} has no checkpoint {missing!r:.100} to go on from; it may "
            "have been deleted or pruned. Start a new run, without a checkpoint_id."
        )

    def _missing(self, index: ThreadIndex, saved: Saved) -> str | None:
        if saved.parent:
            key = saved.namespace, saved.parent
            # A copy of the oldest checkpoint that is kept names that one's parent, which is gone.
            is_copy = saved.metadata.get("source") == "fork" and key in index.children
            return None if key in index.entries or is_copy else saved.parent
        caller = _caller(saved.metadata.get("parents")) if saved.namespace else None
        if caller is None or ("", caller) in index.entries:
            return None
        was_there = (index.stream, caller) in self._roots
        has_ended = index.stream in self._threads and index.find("") is None
        return caller if was_there or has_ended or (index.stream, caller) in self._lost else None

    def is_lost(self, stream: str, checkpoint_id: str | None, callers: Any) -> bool:
        """Whether this is part of a run that was refused because its thread was deleted."""
        return (stream, checkpoint_id) in self._lost or (stream, _caller(callers)) in self._lost

    def remains(self, index: ThreadIndex, key: Key) -> set[int]:
        """The offsets of what lost runs have left, given a checkpoint that is part of one."""
        stream, namespace = index.stream, key[0]
        called = [e for e in [*index.entries.values()] if (stream, e.root) in self._lost]
        offsets = index.offsets_of(e for e in called if ("", e.root) not in index.entries)
        is_void = namespace != "" and namespace not in index.namespaces
        for own, written in [*index.writes.items()]:
            is_ours = own == key or (stream, own[1]) in self._lost
            if own not in index.entries and (is_ours or (is_void and own[0] == namespace)):
                offsets.update(written)
        return offsets


def origin_of(saved: Saved) -> Key | None:
    """The checkpoint that this one goes on from: its parent, or else its caller."""
    if saved.parent:
        return saved.namespace, saved.parent
    caller = _caller(saved.metadata.get("parents")) if saved.namespace else None
    return None if caller is None else ("", caller)


def check_is_next(index: ThreadIndex, saved: Saved) -> None:
    latest = index.find("")
    if not saved.namespace and latest is not None and latest.id != saved.parent:
        raise _overtaken(index)


def _caller(callers: Any) -> str | None:
    root_id = callers.get("") if isinstance(callers, Mapping) else None
    return root_id if isinstance(root_id, str) else None


def _name(index: ThreadIndex) -> str:
    return f"{stream_parts(index.stream)[0]!r:.200}"


def _overtaken(index: ThreadIndex) -> VersionConflictError:
    return VersionConflictError(
        f"Another run has written to thread {_name(index)} since this one read it. "
        "This run's steps may have had effects already: look at the new state before you repeat "
        "them. saver.exclusive(thread_id) keeps runs from overlapping."
    )
