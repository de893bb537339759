"""Where the bytes are: by kind, by stream, and by each kind's own groups."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

import msgspec

from eventstore import Store, StreamUsage, stream_parts
from eventstore_projections.kinds import Kind, all_kinds, kind_of


class GroupUsage(msgspec.Struct):
    """What one namespace, thread or other group of streams holds."""

    name: str
    stored_bytes: int
    parts: dict[str, int] | None
    """Where its kind can tell, such as a thread's channels. These are before compression."""


class StoreUsage(msgspec.Struct):
    """Each mapping holds the largest first. Sizes are as stored, after sharing and compression."""

    size_bytes: int
    """The whole store: what is listed here, its indexes, and its free space."""
    events: int
    removed_events: int
    stored_bytes: int
    value_bytes: int
    """What all values would take as full copies."""
    kinds: dict[str, int]
    """By the first part of our streams' names, such as ``$key``; users' own are ``streams``."""
    streams: dict[str, StreamUsage]
    namespaces: dict[str, int]
    threads: dict[str, int]
    channels: dict[str, dict[str, int]]
    """For each listed thread, its channels: what repeats counts once, before compression."""
    groups: dict[str, list[GroupUsage]] = {}
    """For every kind, by what it calls a group. The three fields above repeat two of these."""


def measure_usage(
    store: Store, top: int | None = 10, *, progress: Callable[[int, int], object] | None = None
) -> StoreUsage:
    """Read the whole log, and list the ``top`` largest of each sort; ``None`` lists all."""
    head = 0  # that of the measurement: what is appended later must not count as removed

    def note_progress(done: int, total: int) -> None:
        nonlocal head
        head = total
        if progress is not None:
            progress(done, total)

    streams = store.usage(progress=note_progress)
    roots = Counter[str]()
    sizes = {kind: Counter[str]() for kind in all_kinds()}
    for stream, used in streams.items():
        roots[stream.partition("/")[0] if stream[:1] == "$" else "streams"] += used.stored_bytes
        if (kind := kind_of(stream)) and kind.grouped_by and "/" in stream:
            sizes[kind][stream_parts(stream)[0]] += used.stored_bytes
    groups = {
        kind.grouped_by: [_group(store, kind, *it) for it in own.most_common(top)]
        for kind, own in sizes.items()
        if kind.grouped_by
    }
    events = sum(used.events for used in streams.values())
    return StoreUsage(
        store.size_bytes,
        events,
        head - events,
        roots.total(),
        sum(used.value_bytes for used in streams.values()),
        dict(roots.most_common()),
        dict(sorted(streams.items(), key=lambda item: -item[1].stored_bytes)[:top]),
        {group.name: group.stored_bytes for group in groups["namespace"]},
        {group.name: group.stored_bytes for group in groups["thread"]},
        {group.name: group.parts for group in groups["thread"] if group.parts is not None},
        groups,
    )


def _group(store: Store, kind: Kind, name: str, stored_bytes: int) -> GroupUsage:
    return GroupUsage(name, stored_bytes, kind.breakdown(store, name))
