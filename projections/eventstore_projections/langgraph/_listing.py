"""Searching checkpoints, in one thread or in all. A state is read only if it matches.

An index is shared with the runs of this process. While a search goes on, they add events to it,
even ones that are not committed and may never be. So a search stops at the head that it began with.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from eventstore import Event, HistoryPrunedError, Store, stream_parts
from eventstore.toolkit import read_each
from eventstore_projections.langgraph import _tuples as tuples
from eventstore_projections.langgraph._codec import Codec
from eventstore_projections.threads import _events as events
from eventstore_projections.threads._events import Saved, Write
from eventstore_projections.threads._index import Entry, Key, ThreadIndex
from eventstore_projections.threads._indexes import ThreadIndexes

_AT_ONCE = 64  # each is a whole state

_IsWanted = Callable[[Key, int], bool]
_Loaded = tuple[str, Saved, list[Write]]


class _Found(NamedTuple):
    thread: ThreadIndex
    entry: Entry
    event: Event | None
    """Without its data, if it is at hand."""


def search(
    store: Store,
    indexes: ThreadIndexes,
    codec: Codec,
    config: RunnableConfig | None,
    filter: Mapping[str, Any] | None,
    before: RunnableConfig | None,
    active_since: datetime | None,
    limit: int | None,
) -> Iterator[CheckpointTuple]:
    """Newest first, by their order in the log. Threads that have expired are left out."""
    named = (config or {}).get("configurable") or {}
    thread_id, namespace = named.get("thread_id"), named.get("checkpoint_ns")
    bound = (before or {}).get("configurable") or {}
    bound_id, until = bound.get("checkpoint_id"), _offset_before(indexes, {**named, **bound})

    def is_wanted(key: Key, offset: int) -> bool:
        if namespace not in (None, key[0]) or (named.get("checkpoint_id") or key[1]) != key[1]:
            return False
        return not bound_id or (key[1] < bound_id if until is None else offset <= until)

    def load(head: int, found: _Found) -> _Loaded | None:
        with suppress(HistoryPrunedError):  # it went while the caller was busy with the one before
            if not filter or _matches(_metadata(*found, codec, head), filter):
                return found.thread.stream, *found.thread.load(found.entry, head)
        return None

    def load_all(every: Iterator[_Found], head: int) -> Iterator[_Loaded | None]:
        live = (it for it in every if not (active_since and it.thread.is_idle_since(active_since)))
        return read_each(store, partial(load, head), live, at_once=at_once)

    def begin(index: ThreadIndex) -> Iterator[_Loaded | None]:
        """The newest is read with the index, or a run with ``keep_last`` could leave us none."""
        rest = load_all(_of_thread(index, is_wanted, head := store.head), head)
        return chain([next(rest, None)], rest)

    at_once = min(limit or _AT_ONCE, _AT_ONCE)
    if thread_id is None:
        head = store.head
        found = load_all(_of_all_threads(store, indexes, is_wanted, head, at_once), head)
    else:
        found = indexes.read(events.stream_of(thread_id), begin)
    for stream, saved, writes in (loaded for loaded in found if loaded):
        name = stream_parts(stream)[0] if thread_id is None else thread_id
        yield tuples.to_tuple(codec, name, saved, writes)


def _of_thread(index: ThreadIndex, is_wanted: _IsWanted, head: int) -> Iterator[_Found]:
    entries = (entry for entry in index.newest_first() if entry.offsets[0] <= head)
    return (_Found(index, it, None) for it in entries if is_wanted(it.key, it.offsets[0]))


def _of_all_threads(
    store: Store, indexes: ThreadIndexes, is_wanted: _IsWanted, head: int, at_once: int
) -> Iterator[_Found]:
    index_of = lru_cache(at_once)(indexes.get)

    def find(event: Event) -> _Found | None:
        index = index_of(event.stream)
        entry = index.find(*_key_of(event))
        if entry is None or entry.offsets[0] != event.offset or not index.is_whole(entry):
            return None
        return _Found(index, entry, event)

    every = store.read(
        prefix=events.PREFIX, types=events.CHECKPOINT, until=head, reverse=True, data=False
    )
    wanted = (event for event in every if is_wanted(_key_of(event), event.offset))
    return filter(None, read_each(store, find, wanted, at_once=at_once))


def _offset_before(indexes: ThreadIndexes, named: Mapping[str, Any]) -> int | None:
    """None for a checkpoint that is not there, which leaves only its id to compare with."""
    if named.get("thread_id") is None or not named.get("checkpoint_id"):
        return None
    index = indexes.get(events.stream_of(named["thread_id"]))
    found = (index.find(namespace, named["checkpoint_id"]) for namespace in [*index.namespaces])
    return next((entry.offsets[0] - 1 for entry in found if entry), None)


def _key_of(event: Event) -> Key:
    return event.meta.get("ns", ""), event.meta["id"]


def _metadata(
    index: ThreadIndex, entry: Entry, event: Event | None, codec: Codec, head: int
) -> Any:
    event = event or next(index.store.events_at(entry.offsets[:1], data=False), None)
    if event is None or event.meta.get("bulky") or len(entry.offsets) > 1:
        return tuples.metadata_of(codec, index.load(entry, head)[0])
    return event.meta["metadata"]


def _matches(metadata: Mapping[str, Any], filter: Mapping[str, Any]) -> bool:
    return all(metadata.get(key) == wanted for key, wanted in filter.items())


def of_runs(store: Store, codec: Codec, run_ids: Collection[str]) -> dict[str, set[Key]]:
    """The checkpoints that these runs made, by stream."""
    found: dict[str, set[Key]] = {}
    if not run_ids:
        return found
    for event in store.read(prefix=events.PREFIX, types=events.CHECKPOINT, data=False):
        metadata = event.meta["metadata"]
        if "run_id" not in metadata and event.meta.get("bulky"):
            for whole in store.events_at([event.offset]):
                metadata = tuples.metadata_of(codec, events.Saved.from_event(whole))
        if "run_id" in metadata and str(metadata["run_id"]) in run_ids:
            found.setdefault(event.stream, set()).add(_key_of(event))
    return found
