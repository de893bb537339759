"""The log as the older layout shows it, where a key's name is ``"{namespace}:{key}"``."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from eventstore import Checkpoint, Event, Store, stream_parts
from eventstore.toolkit import REMOVALS_STREAM, is_identical, to_jsonable
from eventstore_projections._episodes.episodes import Episodes
from eventstore_projections._keys.events import PREFIX, is_live


def name_of(stream: str) -> str:
    return ":".join(stream_parts(stream))


def in_full(name: str) -> str:
    return name if ":" in name else f"default:{name}"


def saves_among(lasts: Iterable[Event], time: datetime) -> dict[str, Event]:
    """By name, those of the keys' last events that give a value."""
    return {name_of(event.stream): event for event in lasts if is_live(event, time)}


def names_at(store: Store, offset: int) -> set[str]:
    """The keys that had been written by then, and have not been erased since."""
    streams: list[str] = []
    found = store.latest(PREFIX, offset, data=False, on_pruned=streams.append)
    return {name_of(stream) for stream in [*(event.stream for event in found), *streams]}


def erasures(store: Store, after: int, until: int | None = None) -> Iterator[int]:
    found = store.read(REMOVALS_STREAM, types="$Erased", after=after, until=until, data=False)
    return (event.offset for event in found)


def to_checkpoint(store: Store, kept: Checkpoint, episodes: Episodes) -> dict[str, Any]:
    saves = saves_among(store.latest(PREFIX, kept.offset), kept.time)
    return {
        "checkpoint_id": kept.id,
        "timestamp": kept.meta.get("timestamp") or kept.time.isoformat(),
        "memory_store": {name: save.data for name, save in saves.items()},
        "episode_count": kept.meta.get("episode_count") or episodes.count(kept.offset),
    }


def is_held(value: Any, held: Any) -> bool:
    """Whether a layer has a value, as it is or as JSON would have it."""
    return is_identical(value, held) or is_identical(to_jsonable(value), held)
