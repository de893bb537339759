"""Where a thread's bytes go."""

from __future__ import annotations

import msgspec
from blake3 import blake3

from eventstore import stream_parts
from eventstore_projections.threads import _events as events
from eventstore_projections.threads._index import ThreadIndex


class ThreadUsage(msgspec.Struct, frozen=True):
    """The result of ``Threads.usage``."""

    thread_id: str
    checkpoints: int
    size_bytes: int
    """The sum of ``channels``."""
    unshared_bytes: int
    """What its checkpoints and writes would take if each were stored whole."""
    channels: dict[str, int]
    """Largest first: the bytes of each distinct value or list element, before compression."""


def measure(index: ThreadIndex) -> ThreadUsage:
    channels: dict[str, int] = {}
    seen: set[bytes] = set()
    previous: dict[str, set[bytes]] = {}
    unshared_bytes = 0
    for event in index.store.events_at(index.offsets[index.began :]):
        if event.type == events.IMPORTED:
            continue
        unshared_bytes += event.size_bytes
        if event.type == events.WRITES:
            values = [(write.channel, write.value) for write in events.writes_in(event)]
        else:
            values = [*events.Saved.from_event(event).values.items()]
        for channel, value in values:
            leaves = set(events.leaves(value))
            for leaf in leaves - previous.get(channel, set()):
                if (digest := blake3(leaf).digest(16)) not in seen:
                    seen.add(digest)
                    channels[channel] = channels.get(channel, 0) + len(leaf)
            if event.type == events.CHECKPOINT:
                previous[channel] = leaves
    largest = dict(sorted(channels.items(), key=lambda pair: -pair[1]))
    thread_id, count = stream_parts(index.stream)[0], len(index.newest_first())
    return ThreadUsage(thread_id, count, sum(largest.values()), unshared_bytes, largest)
