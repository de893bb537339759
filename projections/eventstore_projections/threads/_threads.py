"""The thread tools' public methods. Each checks its arguments and hands on the work."""

from __future__ import annotations

import builtins
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any

import msgspec

from eventstore import (
    ConflictError,
    Duration,
    EventStoreError,
    InvalidInputError,
    NewEvent,
    Point,
    Removal,
    Store,
    stream_parts,
)
from eventstore.toolkit import check_name, read_each
from eventstore_projections._aio_types import ThreadsAio
from eventstore_projections._kit.arguments import check_limit, check_store
from eventstore_projections._kit.criteria import check_criteria, matches
from eventstore_projections._kit.deadlines import time_before
from eventstore_projections._kit.diff import FieldChange, diff_values
from eventstore_projections._kit.present import at_one_moment, latest_now
from eventstore_projections._kit.shields import prunings_that_reach
from eventstore_projections.threads import _events as events
from eventstore_projections.threads import _history as history
from eventstore_projections.threads import _retention as retention
from eventstore_projections.threads._batches import append_in_batches
from eventstore_projections.threads._history import ChannelChange, Step, ThreadState
from eventstore_projections.threads._index import Entry, ThreadIndex
from eventstore_projections.threads._plain import metadata_of
from eventstore_projections.threads._usage import ThreadUsage, measure


class ThreadNotFoundError(EventStoreError, LookupError):
    """There is no such thread, or it has no such checkpoint."""


class Thread(msgspec.Struct, frozen=True):
    """A row of ``Threads.list``."""

    id: str
    checkpoints: int
    """In all of its namespaces."""
    updated_at: datetime
    """When the store last took a write for it."""
    metadata: dict[str, Any]
    """Of its latest checkpoint."""


class Threads:
    """Lists, reads, copies and removes the threads that ``EventLogSaver`` keeps in a store.

    Values come as plain data: an object shows as its fields.
    """

    def __init__(self, store: Store) -> None:
        self.store = check_store(store)

    @property
    def aio(self) -> ThreadsAio:
        """The same methods for asyncio."""
        return ThreadsAio(self)

    @staticmethod
    def new_id(user: str | None = None) -> str:
        """A fresh thread id. A user's all begin with ``USER:``, a prefix to list them by."""
        suffix = os.urandom(8).hex()
        return suffix if user is None else check_name(f"{user}:{suffix}", "A thread id")

    @staticmethod
    def config(thread_id: str, checkpoint_id: str | None = None, **values: Any) -> dict[str, Any]:
        """The config to run a graph with. Text and numbers in ``values`` become metadata."""
        chosen = {"checkpoint_id": checkpoint_id} if checkpoint_id else {}
        return {"configurable": {**values, "thread_id": thread_id, **chosen}}

    # Reading

    def list(
        self,
        prefix: str = "",
        *,
        metadata: Mapping[str, Any] | None = None,
        idle: Duration | None = None,
        active_within: Duration | None = None,
        limit: int | None = None,
        at: Point | None = None,
        on_pruned: Callable[[str], object] | None = None,
    ) -> builtins.list[Thread]:
        """Threads, the last written first. Both durations count from a thread's last write.

        A thread that was pruned ``at`` a point raises, or is left out and named to ``on_pruned``.
        """
        tell = None if on_pruned is None else lambda stream: on_pruned(stream_parts(stream)[0])
        if at is None:
            found = latest_now(self.store, events.stream_of(prefix), data=False)
        else:
            found = self.store.latest(events.stream_of(prefix), at, data=False, on_pruned=tell)
        latest = sorted(found, key=lambda e: -e.offset)
        if idle is not None:
            since = time_before(self.store, idle, "idle")
            latest = [event for event in latest if event.time < since]
        if active_within is not None:
            since = time_before(self.store, active_within, "active_within")
            latest = [event for event in latest if event.time >= since]
        check_criteria(wanted := metadata or {})
        streams, at_once = [event.stream for event in latest], min(check_limit(limit) or 256, 256)
        described = read_each(self.store, partial(self._describe, at=at), streams, at_once=at_once)
        threads = filter(None, described)
        matching = (thread for thread in threads if matches(thread.metadata, wanted))
        return [*islice(matching, check_limit(limit))]

    def _describe(self, stream: str, at: Point | None) -> Thread | None:
        index = ThreadIndex.read(self.store, stream, at)
        if index.last is None or index.is_empty:
            return None
        metadata: dict[str, Any] = {}
        for entry, event in history.headers(index, filter(None, [index.find("")])):
            is_bulky = event.meta.get("bulky")
            metadata = metadata_of(index.load(entry)[0]) if is_bulky else event.meta["metadata"]
        count = len(index.newest_first())
        return Thread(stream_parts(stream)[0], count, index.last.time, metadata)

    def _index(self, thread_id: str, at: Point | None = None) -> ThreadIndex:
        index = ThreadIndex.read(self.store, events.stream_of(thread_id), at)
        if index.is_empty:
            then = "" if at is None else " at that point"
            raise ThreadNotFoundError(f"There is no thread {thread_id!r:.200}{then}.")
        return index

    @at_one_moment
    def history(
        self, thread_id: str, *, namespace: str | None = "", limit: int | None = None
    ) -> builtins.list[Step]:
        """A thread's checkpoints, newest first; with ``namespace=None``, its subgraphs' too."""
        index = self._index(thread_id)
        return [*history.steps(index, index.newest_first(namespace)[: check_limit(limit)])]

    @at_one_moment
    def state(
        self,
        thread_id: str,
        checkpoint_id: str | None = None,
        *,
        at: Point | None = None,
        namespace: str = "",
    ) -> ThreadState:
        """The state now, at one of the thread's checkpoints, or at a time or point of the store.

        The start of a checkpoint's id will do, if no other shares it.
        """
        if checkpoint_id and at is not None:
            raise InvalidInputError("Give a checkpoint id or a point, not both.")
        index = self._index(thread_id, None if isinstance(at, datetime) else at)
        return self._state(index, checkpoint_id, namespace, at)

    def _state(
        self, index: ThreadIndex, checkpoint_id: str | None, namespace: str, at: Point | None = None
    ) -> ThreadState:
        if checkpoint_id:
            return history.state(index, _named(index, checkpoint_id, namespace))
        entry = index.find(namespace) if at is None else self._latest_at(index, namespace, at)
        if entry is None:
            raise ThreadNotFoundError(
                f"Thread {stream_parts(index.stream)[0]!r:.200} has no checkpoint"
                f"{'' if at is None else ' at that point'} in the namespace {namespace!r:.200}."
            )
        return history.state(index, entry)

    def _latest_at(self, index: ThreadIndex, namespace: str, at: Point) -> Entry | None:
        entry, until = index.find(namespace), self.store.offset_at(at)
        if isinstance(at, datetime):  # by the checkpoints' own times, which an import keeps
            entry, until = None, self.store.head
            for later, event in history.headers(index, index.namespaces.get(namespace, [])[::-1]):
                if history.time_of(event) <= at:
                    entry = later
                    break
                until = event.offset
        elif not any(prunings_that_reach(self.store, until)):
            return entry
        index.check_nothing_is_pruned(entry.offsets[0] if entry else 0, until)
        return entry

    def diff(
        self, thread_id: str, before: str, after: str | None = None, *, namespace: str = ""
    ) -> builtins.list[FieldChange]:
        """What differs between two checkpoints; ``after`` is the latest unless given.

        It warns if a channel that differs is one of ``ThreadState.unreduced``.
        """
        old, new = self._states(thread_id, (before, after), namespace)
        found = [*diff_values(old.values, new.values)]
        if unreduced := {*old.unreduced, *new.unreduced} & {it.path[0] for it in found}:
            note = f"Compared as written, without the graph's reducer: {sorted(unreduced)}."
            warnings.warn(note, stacklevel=2)
        return found

    @at_one_moment
    def _states(
        self, thread_id: str, ids: tuple[str | None, ...], namespace: str
    ) -> builtins.list[ThreadState]:
        index = self._index(thread_id)
        return [self._state(index, id, namespace) for id in ids]

    @at_one_moment
    def changes(
        self, thread_id: str, channel: str, *, namespace: str = "", limit: int | None = None
    ) -> builtins.list[ChannelChange]:
        """Each change of a channel, newest first: when, by which node, and what differs."""
        found = history.changes(self._index(thread_id), namespace, channel)
        return [*islice(found, check_limit(limit))]

    def usage(self, thread_id: str) -> ThreadUsage:
        """Where a thread's bytes go. It reads all of the thread."""
        return measure(self._index(thread_id))

    # Changing

    def copy(self, thread_id: str, new_id: str | None = None, *, to: Store | None = None) -> int:
        """Copy a thread under a new id, to another store, or both. Counts its checkpoints."""
        source = self._index(thread_id)
        name = thread_id if new_id is None else new_id
        target = self.store if to is None else check_store(to)
        stream = events.stream_of(name)
        version = target.version(stream)
        if not ThreadIndex.read(target, stream).is_empty:
            raise ConflictError(f"Thread {name!r:.200} exists. Delete it, or choose another id.")

        def copies() -> Iterator[NewEvent]:
            offsets, count = source.offsets[source.began :], 0
            for event in self.store.events_at(offsets):
                count += 1
                yield NewEvent(stream, event.type, event.data, meta=event.meta)
            if count < len(offsets):
                raise ConflictError("The thread was pruned or deleted meanwhile. Copy it again.")

        append_in_batches(target, copies(), version)
        return len(source.newest_first())

    def delete(self, thread_id: str, *, reason: str = "request", dry_run: bool = False) -> Removal:
        """Erase a thread, as if it never was. An unknown one is no error."""
        return self.store.erase(events.stream_of(thread_id), reason=reason, dry_run=dry_run)

    def prune(
        self,
        *,
        keep_last: int | None = None,
        idle: Duration | None = None,
        prefix: str = "",
        dry_run: bool = False,
    ) -> Removal:
        """Drop threads not written for ``idle``, and all but the others' last checkpoints."""
        if keep_last is None and idle is None:
            raise InvalidInputError("Say what to prune: give keep_last, idle or both.")
        if keep_last is not None:
            retention.check_keep_last(keep_last)
        return retention.prune_threads(self.store, keep_last, idle, prefix, dry_run)


def _named(index: ThreadIndex, checkpoint_id: str, namespace: str) -> Entry:
    if entry := index.find(namespace, checkpoint_id):
        return entry
    found = [entry for entry in index.entries.values() if entry.id.startswith(checkpoint_id)]
    if len(found) > 1:
        raise InvalidInputError(
            f"{len(found)} checkpoint ids begin with {checkpoint_id!r:.100}. Give more of it."
        )
    if not found:
        index.check_was_not_pruned((namespace, checkpoint_id))
        raise ThreadNotFoundError(f"The thread has no checkpoint {checkpoint_id!r:.100}.")
    return found[0]
