"""Where the bytes are: by kind, stream, namespace, thread and channel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import msgspec

from eventstore import Store, StreamUsage, stream_parts
from eventstore_projections._keys.events import PREFIX
from eventstore_projections.threads import ThreadNotFoundError, Threads
from eventstore_projections.threads._events import stream_of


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


def measure_usage(
    store: Store, top: int | None = 10, *, progress: Callable[[int, int], object] | None = None
) -> StoreUsage:
    """Read the whole log, and list the ``top`` largest of each sort; ``None`` lists all."""
    streams = store.usage(progress=progress)
    kinds, namespaces, threads = Counter[str](), Counter[str](), Counter[str]()
    for stream, used in streams.items():
        kinds[stream.partition("/")[0] if stream[:1] == "$" else "streams"] += used.stored_bytes
        if stream.startswith(PREFIX):
            namespaces[stream_parts(stream)[0]] += used.stored_bytes
        elif stream.startswith(stream_of("")):
            threads[stream_parts(stream)[0]] += used.stored_bytes
    largest_threads = dict(threads.most_common(top))
    channels = {}
    for thread_id in largest_threads:
        with suppress(ThreadNotFoundError):  # it has expired, or was deleted meanwhile
            channels[thread_id] = Threads(store).usage(thread_id).channels
    events = sum(used.events for used in streams.values())
    return StoreUsage(
        store.size_bytes,
        events,
        store.head - events,
        kinds.total(),
        sum(used.value_bytes for used in streams.values()),
        dict(kinds.most_common()),
        dict(sorted(streams.items(), key=lambda item: -item[1].stored_bytes)[:top]),
        dict(namespaces.most_common(top)),
        largest_threads,
        channels,
    )
