"""What a checkpoint waits for, told without the graph.

LangGraph keeps every write of a step's tasks, so an interrupt stays there after it is answered and
an error after its retry. What counts is what a task did last: one with output has finished, and any
other stands at its last interrupt or error. And only the latest checkpoint can be waiting at all.

A node is due when a channel that triggers it is ready, in a version that the node has not seen. The
channels' names say which node they trigger: ``branch:to:NODE``, and ``join:A+B:NODE``.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from eventstore_projections.threads._events import Saved, Write, writes_in
from eventstore_projections.threads._index import Entry, ThreadIndex
from eventstore_projections.threads._plain import plain

_START, _BRANCH, _JOIN = "__start__", "branch:to:", "join:"
_INTERRUPT, _ERROR, _RESUME = "__interrupt__", "__error__", "__resume__"
_CONTROL = (_INTERRUPT, _ERROR, _RESUME, "__error_source_node__")


class Halt(msgspec.Struct, frozen=True):
    """An interrupt or an error of one of a step's tasks."""

    kind: Literal["interrupt", "error"]
    node: str | None
    value: Any
    """What was asked, or the error."""
    status: Literal["pending", "resumed", "left"]
    """``resumed`` if the task ran again; ``left`` if the thread went on from elsewhere."""


def is_latest(index: ThreadIndex, entry: Entry, saved: Saved) -> bool:
    """Of its graph; and in a subgraph, under the latest checkpoint of each graph above."""
    parents = saved.metadata.get("parents")
    above = (index.find(*key) for key in parents.items()) if isinstance(parents, dict) else ()
    return all(it is None or it is index.find(it.namespace) for it in (entry, *above))


def has_output(write: Write) -> bool:
    return write.channel not in _CONTROL


def halts(
    index: ThreadIndex,
    entry: Entry,
    writes: list[Write],
    nodes: dict[str, str | None],
    is_live: bool,
) -> Iterator[Halt]:
    stops = [write for write in writes if write.channel in (_INTERRUPT, _ERROR)]
    finished = {write.task for write in writes if has_output(write)}
    last = _last_stops(index, entry) if stops else {}
    for write in stops:
        is_last = last.get(write.task) == write.channel
        status: Any = "pending" if is_live else "left"
        if write.task in finished or not is_last:
            status = "resumed"
        written = plain(write.value)
        for item in written if isinstance(written, list) else [written]:
            if write.channel == _ERROR:
                yield Halt("error", nodes[write.task], item, status)
            else:
                asked = item.get("value", item) if isinstance(item, dict) else item
                yield Halt("interrupt", nodes[write.task], asked, status)


def _last_stops(index: ThreadIndex, entry: Entry) -> dict[str, str]:
    """By task. An import stores both kinds at once: the error came last if there was an answer."""
    last = {}
    for event in index.store.events_at(index.writes.get(entry.key, ())):
        channels = {write.channel for write in writes_in(event)}
        if _ERROR in channels and (_INTERRUPT not in channels or _RESUME in channels):
            last[event.meta["task"]] = _ERROR
        elif _INTERRUPT in channels:
            last[event.meta["task"]] = _INTERRUPT
    return last


def triggered(saved: Saved, halts: list[Halt]) -> list[str]:
    """The nodes that are due, but for those of a ``Send``."""
    found = set()
    for channel in saved.values:
        if channel == _START or channel.startswith((_BRANCH, _JOIN)):
            node = channel.rpartition(":")[2]
            is_new = saved.versions.get(channel) != saved.seen.get(node, {}).get(channel)
            if is_new and (channel == _START or _is_ready(channel, plain(saved.values[channel]))):
                found.add(node)
    if found == {_START}:  # it also triggers an ``@entrypoint``, which only its writes name
        found = {halt.node for halt in halts if halt.node} or found
    return sorted(found)


def _is_ready(channel: str, value: Any) -> bool:
    if isinstance(value, list) and len(value) == 2 and isinstance(value[1], bool):
        value, is_finished = value  # a deferred node waits for all others
        if not is_finished:
            return False
    if channel.startswith(_BRANCH):
        return True
    awaited = channel.removeprefix(_JOIN).rpartition(":")[0]
    arrived = "+".join(map(str, value)) if isinstance(value, list) else ""
    return sorted(arrived.split("+")) == sorted(awaited.split("+"))
