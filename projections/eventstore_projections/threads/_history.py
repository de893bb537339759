"""A thread's past in plain data: its steps, its state at one, and who changed a channel."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec

from eventstore import Event
from eventstore_projections.threads._diff import Difference, differences
from eventstore_projections.threads._events import Saved, Write
from eventstore_projections.threads._outline import Entry, Outline
from eventstore_projections.threads._plain import metadata_of, plain

_PULLED, _PUSHED, _SENDS = "~__pregel_pull, ", "~__pregel_push, ", "__pregel_tasks"
_NOT_NODES = ("__input__", "__interrupt__", "__pregel", "__snapshot")


class Step(msgspec.Struct, frozen=True):
    """A checkpoint, as a row of a thread's history."""

    checkpoint_id: str
    parent_id: str | None
    namespace: str
    step: int | None
    source: str | None
    """``input``, ``loop``, ``update`` or ``fork``."""
    nodes: list[str]
    """Those whose run led to it."""
    time: datetime
    """When the graph made it, which for an import or a copy is before it was stored."""
    size_bytes: int
    """Of its whole state, before sharing and compression."""
    children: int
    """More than one means that the thread forks here."""
    offset: int


class ThreadState(msgspec.Struct, frozen=True):
    step: Step
    values: dict[str, Any]
    metadata: dict[str, Any]
    pending_writes: list[tuple[str, str, Any]]
    """Task, channel and value."""
    unreduced: list[str]
    """DeltaChannels. Only the graph has their reducers, so each lists what was written to it."""


class ChannelChange(msgspec.Struct, frozen=True):
    step: Step
    nodes: list[str]
    """Those that wrote to the channel; none for an input, a manual update or a change in place."""
    differences: list[Difference]


def time_of(event: Event) -> datetime:
    try:
        time = datetime.fromisoformat(event.meta["ts"])
    except (LookupError, TypeError, ValueError):
        return event.time
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def headers(outline: Outline, entries: Iterable[Entry]) -> Iterator[tuple[Entry, Event]]:
    """Each checkpoint that is still there with its event, whose data is not read."""
    by_offset = {entry.offsets[-1]: entry for entry in entries}
    for event in outline.store.events_at(by_offset, data=False):
        yield by_offset[event.offset], event


def steps(outline: Outline, entries: Iterable[Entry]) -> Iterator[Step]:
    for entry, event in headers(outline, entries):
        metadata = event.meta["metadata"]
        source = metadata.get("source")
        yield Step(
            entry.id,
            entry.parent,
            entry.namespace,
            metadata.get("step"),
            source,
            _nodes_before(outline, entry) if source == "loop" else [],
            time_of(event),
            event.size_bytes,
            outline.children.get(entry.key, 0),
            entry.offsets[0],
        )


def _nodes_before(outline: Outline, entry: Entry) -> list[str]:
    """From the paths of the parent's tasks if they tell, which spares reading two states."""
    if (parent := outline.parent_of(entry)) is None:
        return []
    tasks = outline.store.events_at(outline.writes.get(parent.key, ()), data=False)
    paths = sorted({path for task in tasks if (path := task.meta.get("path"))})
    if paths and all(path.startswith(_PULLED) for path in paths):
        return [path.removeprefix(_PULLED) for path in paths]
    before, after = outline.load(parent)[0], outline.load(entry)[0]
    ran = [node for node, seen in after.seen.items() if seen and seen != before.seen.get(node)]
    return sorted({node for node in (*ran, *_sent_to(before)) if not node.startswith(_NOT_NODES)})


def _sent_to(saved: Saved) -> list[str]:
    sends = plain(saved.values[_SENDS]) if _SENDS in saved.values else None
    if not isinstance(sends, list):
        return []
    return [str(send[0]) for send in sends if send and isinstance(send, list)]


def _node_of(write: Write, before: Saved) -> str | None:
    if write.path.startswith(_PULLED):
        return write.path.removeprefix(_PULLED)
    number = write.path.removeprefix(_PUSHED).partition(",")[0]
    sent_to = _sent_to(before)
    return sent_to[int(number)] if number.isdecimal() and int(number) < len(sent_to) else None


def _unreduced(outline: Outline, entry: Entry) -> list[str]:
    return sorted(outline.delta_channels.intersection(entry.absent))


def _values(
    outline: Outline, entry: Entry, saved: Saved, only: str | None = None
) -> dict[str, Any]:
    values = {c: plain(value) for c, value in saved.values.items() if only in (None, c)}
    if "whole" in saved.extra:
        values["__checkpoint__"] = plain(saved.extra["whole"])
    channels = [channel for channel in _unreduced(outline, entry) if only in (None, channel)]
    for channel, (seed, writes) in outline.replay(entry, channels).items():
        parts = map(plain, [*([] if seed is None else [seed]), *(w.value for w in writes)])
        values[channel] = [item for p in parts for item in (p if isinstance(p, list) else [p])]
    return values


def state(outline: Outline, entry: Entry) -> ThreadState:
    outline.check_is_whole(entry)
    saved, writes = outline.load(entry)
    return ThreadState(
        next(steps(outline, [entry])),
        {c: v for c, v in _values(outline, entry, saved).items() if not c.startswith("branch:")},
        metadata_of(saved),
        [(write.task, write.channel, plain(write.value)) for write in writes],
        _unreduced(outline, entry),
    )


def changes(outline: Outline, namespace: str, channel: str) -> Iterator[ChannelChange]:
    """Found by comparing states, since a manual update or a change in place leaves no write."""
    loaded: dict[str, tuple[Saved, list[Write]]] = {}
    for entry in outline.newest_first(namespace):
        saved, _ = loaded.get(entry.id) or outline.load(entry)
        parent = outline.parent_of(entry)
        writes: list[Write] = []
        before, old = None, {}
        if parent is not None and outline.is_whole(parent):
            loaded = {parent.id: outline.load(parent)}
            before, writes = loaded[parent.id]
            if _is_unchanged(before, saved, channel):
                continue
            old = _values(outline, parent, before, channel)
        if found := list(differences(old, _values(outline, entry, saved, channel))):
            step = next(steps(outline, [entry]))
            named = [_node_of(w, before) for w in writes if before and w.channel == channel]
            writers = sorted({node for node in named if node in step.nodes})
            # Older files and durability="exit" keep no task paths: any node of the step may be it.
            is_unknown = not writers and (None in named or not writes)
            yield ChannelChange(step, step.nodes if is_unknown else writers, found)


def _is_unchanged(before: Saved, after: Saved, channel: str) -> bool:
    if channel in after.values:
        return before.values.get(channel) == after.values[channel]
    return before.versions.get(channel) == after.versions.get(channel)
