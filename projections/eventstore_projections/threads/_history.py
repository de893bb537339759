"""A thread's past in plain data: its steps, its state at one, and who changed a channel."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import lru_cache, partial
from itertools import takewhile
from typing import Any, NamedTuple

import msgspec

from eventstore import Event
from eventstore_projections._kit.diff import FieldChange, diff_values
from eventstore_projections._kit.times import time_or
from eventstore_projections.threads import _reducers as reducers
from eventstore_projections.threads import _status as status
from eventstore_projections.threads._events import LIST, TRANSCRIPT, Saved, Value, Write, typed
from eventstore_projections.threads._index import Entry, ThreadIndex
from eventstore_projections.threads._plain import metadata_of, plain
from eventstore_projections.threads._status import Halt

_PULLED, _PUSHED, SENDS = "~__pregel_pull, ", "~__pregel_push, ", "__pregel_tasks"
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
    """A thread at one step, in plain data."""

    step: Step
    values: dict[str, Any]
    metadata: dict[str, Any]
    pending_writes: list[tuple[str, str, Any]]
    """Task, channel and value."""
    unreduced: list[str]
    """DeltaChannels whose reducer only the graph has. Each lists what was written to it."""
    next: list[str] = []
    """The nodes to run from here. At the latest step, only those that have yet to finish."""
    halts: list[Halt] = []
    is_latest: bool = False
    """Whether the thread would go on from here."""


class ChannelChange(msgspec.Struct, frozen=True):
    """What one step did to a channel."""

    step: Step
    nodes: list[str]
    """Those that wrote to it, or else those that ran; none for an input or a manual update."""
    differences: list[FieldChange]
    is_unreduced: bool = False
    """Whether these are between lists of writes, as for ``ThreadState.unreduced``."""


def time_of(event: Event) -> datetime:
    return time_or(event.meta.get("ts"), event.time)


def headers(index: ThreadIndex, entries: Iterable[Entry]) -> Iterator[tuple[Entry, Event]]:
    """Each checkpoint that is still there with its event, whose data is not read."""
    by_offset = {entry.offsets[-1]: entry for entry in entries}
    for event in index.store.events_at(by_offset, data=False):
        yield by_offset[event.offset], event


def steps(index: ThreadIndex, entries: Iterable[Entry]) -> Iterator[Step]:
    for entry, event in headers(index, entries):
        metadata = event.meta["metadata"]
        source = metadata.get("source")
        yield Step(
            entry.id,
            entry.parent,
            entry.namespace,
            metadata.get("step"),
            source,
            _nodes_before(index, entry) if source == "loop" else [],
            time_of(event),
            event.size_bytes,
            index.children.get(entry.key, 0),
            entry.offsets[0],
        )


def _nodes_before(index: ThreadIndex, entry: Entry) -> list[str]:
    """From the paths of the parent's tasks if they tell, which spares reading two states."""
    if (parent := index.parent_of(entry)) is None:
        return []
    tasks = index.store.events_at(index.writes.get(parent.key, ()), data=False)
    paths = sorted({path for task in tasks if (path := task.meta.get("path"))})
    if paths and all(path.startswith(_PULLED) for path in paths):
        return [path.removeprefix(_PULLED) for path in paths]
    before, after = index.load(parent)[0], index.load(entry)[0]
    ran = [node for node, seen in after.seen.items() if seen and seen != before.seen.get(node)]
    return sorted({node for node in (*ran, *_sent_to(before)) if not node.startswith(_NOT_NODES)})


def _sent_to(saved: Saved) -> list[str]:
    sends = plain(saved.values[SENDS]) if SENDS in saved.values else None
    if not isinstance(sends, list):
        return []
    return [str(send[0]) for send in sends if send and isinstance(send, list)]


def node_of(write: Write, sent_to: Callable[[], Sequence[str | None]]) -> str | None:
    if _is_call(write):
        return None
    if _PULLED in write.path:  # with durability="exit", after the number of its step
        return write.path.partition(_PULLED)[2]
    number = write.path.removeprefix(_PUSHED).partition(",")[0]
    nodes = sent_to() if number.isdecimal() else ()
    return nodes[int(number)] if nodes and int(number) < len(nodes) else None


def _is_call(write: Write) -> bool:
    """Whether it is of a ``@task``, whose path holds that of the node that called it."""
    return _PUSHED + _PULLED in write.path


class Values(NamedTuple):
    by_channel: dict[str, Any]
    unreduced: list[str]


def values_at(
    index: ThreadIndex,
    entry: Entry,
    saved: Saved,
    only: str | None = None,
    read: Callable[[Value], Any] = plain,
) -> Values:
    values = {c: read(value) for c, value in saved.values.items() if only in (None, c)}
    if "whole" in saved.extra:
        values["__checkpoint__"] = read(saved.extra["whole"])
    channels = sorted(c for c in index.delta_channels & {*entry.absent} if only in (None, c))
    unreduced = []
    for channel, (seed, writes) in _replayed(index, entry, channels, read).items():
        reduced = reducers.reduce(channel, seed, writes)
        if reduced.is_known and not _has_our_reducer(index, entry.namespace, channel):
            reduced = reducers.unreduced(seed, writes)
        values[channel] = reduced.value
        unreduced += [] if reduced.is_known else [channel]
    return Values(values, unreduced)


def _replayed(
    index: ThreadIndex, entry: Entry, channels: list[str], read: Callable[[Value], Any] = plain
) -> dict[str, tuple[Any, list[Any]]]:
    return {
        channel: (None if seed is None else read(seed), [read(write.value) for write in writes])
        for channel, (seed, writes) in index.replay(entry, channels).items()
    }


def _has_our_reducer(index: ThreadIndex, namespace: str, channel: str) -> bool:
    """False if a snapshot shows otherwise: the last that a plain step made from stored writes."""
    for entry in reversed(index.namespaces[namespace]):
        parent = index.parent_of(entry)
        if channel in entry.absent or parent is None or channel not in parent.absent:
            continue
        if index.children[parent.key] > 1 or parent.key not in index.writes:
            continue
        saved = index.load(entry)[0]
        is_plain_step = saved.metadata.get("source") == "loop" and index.is_whole(parent)
        if is_plain_step and channel in saved.values:
            ours = reducers.reduce(channel, *_replayed(index, entry, [channel])[channel])
            return bool(
                reducers.outline(ours.value) == reducers.outline(plain(saved.values[channel]))
            )
    return True


def state(index: ThreadIndex, entry: Entry) -> ThreadState:
    index.check_is_whole(entry)
    saved, writes = index.load(entry)
    values, unreduced = values_at(index, entry, saved)
    sent_to, is_latest = _sent_to(saved), status.is_latest(index, entry, saved)
    nodes = {write.task: node_of(write, lambda: sent_to) for write in writes}
    finished = {write.task for write in writes if is_latest and status.has_output(write)}
    own = [write for write in writes if not _is_call(write)]
    halts = [*status.halts(index, entry, own, nodes, is_latest)]
    due = Counter([*sent_to, *status.triggered(saved, halts)])
    due.subtract(node for task in finished if (node := nodes[task]))
    return ThreadState(
        next(steps(index, [entry])),
        {channel: it for channel, it in values.items() if not channel.startswith("branch:")},
        metadata_of(saved),
        [(write.task, write.channel, plain(write.value)) for write in writes],
        unreduced,
        [*due.elements()],
        halts,
        is_latest,
    )


def changes(index: ThreadIndex, namespace: str, channel: str) -> Iterator[ChannelChange]:
    """Found by comparing states, since a manual update or a change in place leaves no write."""
    load = lru_cache(maxsize=2)(lambda key: index.load(index.entries[key]))
    for entry in index.newest_first(namespace):
        saved, _ = load(entry.key)
        named: list[str | None] = []
        if (parent := index.parent_of(entry)) is not None and index.is_whole(parent):
            before, writes = load(parent.key)
            sent_to = partial(_sent_to, before)
            named = [node_of(write, sent_to) for write in writes if write.channel == channel]
            found, is_unreduced = _differences(index, (parent, before), (entry, saved), channel)
        else:
            found, is_unreduced = _between(Values({}, []), values_at(index, entry, saved, channel))
        if found:
            step = next(steps(index, [entry]))
            writers = sorted({node for node in named if node and node in step.nodes})
            # With no write that names its node, as in older files, any of the step's may be it.
            yield ChannelChange(step, writers or step.nodes, found, is_unreduced)


def _differences(
    index: ThreadIndex, parent: tuple[Entry, Saved], child: tuple[Entry, Saved], channel: str
) -> tuple[list[FieldChange], bool]:
    """Only what is stored differently is decoded, since a long chat has thousands of states."""
    old, new = parent[1].values.get(channel), child[1].values.get(channel)
    is_same_version = parent[1].versions.get(channel) == child[1].versions.get(channel)
    if is_same_version if new is None else old == new:
        return [], False
    if old is not None and new is not None:
        (kind, before), (other_kind, after) = typed(old), typed(new)
        if kind == other_kind and kind in (LIST, TRANSCRIPT):
            same = sum(takewhile(bool, map(operator.eq, before, after)))
            found = diff_values(plain([kind, before[same:]]), plain([kind, after[same:]]))
            return [c._replace(path=(channel, c.path[0] + same, *c.path[1:])) for c in found], False
    return _between(values_at(index, *parent, channel), values_at(index, *child, channel))


def _between(old: Values, new: Values) -> tuple[list[FieldChange], bool]:
    return [*diff_values(old.by_channel, new.by_channel)], bool(old.unreduced or new.unreduced)
