"""Searching checkpoints, in one thread or in all. A state is read only if it matches."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from eventstore import Event, HistoryPrunedError, Store, stream_parts
from eventstore_projections.langgraph import _tuples as tuples
from eventstore_projections.langgraph._codec import Codec
from eventstore_projections.threads import _events as events
from eventstore_projections.threads._index import Entry, Key, ThreadIndex
from eventstore_projections.threads._indexes import ThreadIndexes


def search(
    store: Store,
    indexes: ThreadIndexes,
    codec: Codec,
    config: RunnableConfig | None,
    filter: Mapping[str, Any] | None,
    before: RunnableConfig | None,
    active_since: datetime | None,
) -> Iterator[CheckpointTuple]:
    """Newest first, by their order in the log. Threads that have expired are left out."""
    named = (config or {}).get("configurable") or {}
    thread_id, namespace = named.get("thread_id"), named.get("checkpoint_ns")
    bound = (before or {}).get("configurable") or {}
    bound_id, until = bound.get("checkpoint_id"), _offset_before(indexes, {**named, **bound})
    stream = None if thread_id is None else events.stream_of(thread_id)
    prefix = events.PREFIX if stream is None else None
    index: ThreadIndex | None = None
    for event in store.read(
        stream, prefix=prefix, types=events.CHECKPOINT, reverse=True, data=False
    ):
        own_namespace, id = _key_of(event)
        if namespace not in (None, own_namespace) or (named.get("checkpoint_id") or id) != id:
            continue
        if bound_id and (id >= bound_id if until is None else event.offset > until):
            continue
        if index is None or index.stream != event.stream:
            index = indexes.get(event.stream)
        if active_since is not None and index.is_idle_since(active_since):
            continue
        entry = index.find(own_namespace, id)
        if entry is None or entry.offsets[0] != event.offset or not index.is_whole(entry):
            continue
        found = None
        with suppress(HistoryPrunedError):  # it went while the caller was busy with the one before
            if not filter or _matches(_metadata(index, entry, event, codec), filter):
                name = stream_parts(event.stream)[0] if thread_id is None else thread_id
                found = tuples.to_tuple(codec, name, *index.load(entry))
        if found is not None:
            yield found


def _offset_before(indexes: ThreadIndexes, named: Mapping[str, Any]) -> int | None:
    """None for a checkpoint that is not there, which leaves only its id to compare with."""
    if named.get("thread_id") is None or not named.get("checkpoint_id"):
        return None
    index = indexes.get(events.stream_of(named["thread_id"]))
    found = (index.find(namespace, named["checkpoint_id"]) for namespace in [*index.namespaces])
    return next((entry.offsets[0] - 1 for entry in found if entry), None)


def _key_of(event: Event) -> Key:
    return event.meta.get("ns", ""), event.meta["id"]


def _metadata(index: ThreadIndex, entry: Entry, event: Event, codec: Codec) -> Any:
    if event.meta.get("bulky") or len(entry.offsets) > 1:
        return tuples.metadata_of(codec, index.load(entry)[0])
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
