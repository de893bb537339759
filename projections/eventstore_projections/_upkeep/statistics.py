"""A store's state in numbers."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

import msgspec

from eventstore import Store
from eventstore.toolkit import CHECKPOINTS_STREAM
from eventstore_projections._episodes.episodes import Episodes, Introspections
from eventstore_projections._keys.keys import Keys


def statistics(store: Store, episodes: Episodes, introspections: Introspections) -> dict[str, Any]:
    """It reads each key's last event, but no large value."""
    namespaces, total_keys, size_bytes = set(), 0, 0
    for change in Keys(store).current(data=False):
        namespaces.add(change.namespace)
        total_keys += 1
        size_bytes += change.size_bytes
    checkpoints, now = store.checkpoints(), store.now()
    hour_ago = store.offset_at(now - timedelta(hours=1))
    taken = store.read(CHECKPOINTS_STREAM, types="$CheckpointTaken", after=hour_ago, data=False)
    return {
        "total_keys": total_keys,
        "total_episodes": episodes.count(),
        "total_introspections": introspections.count(),
        "total_checkpoints": len(checkpoints),
        "namespaces": sorted(namespaces),
        "memory_size_bytes": size_bytes,
        "head": store.head,
        "store_size_bytes": store.size_bytes,
        "checkpoints_last_hour": sum(1 for _ in taken),
        "checkpoint_age_seconds": checkpoint_age_seconds(store),
        "consumer_lag": consumer_lag(store),
        **msgspec.structs.asdict(store.metrics()),
    }


def checkpoint_age_seconds(store: Store) -> float | None:
    newest = max((checkpoint.time for checkpoint in store.checkpoints()), default=None)
    return None if newest is None else max((store.now() - newest).total_seconds(), 0.0)


def consumer_lag(store: Store) -> dict[str, int]:
    """How many offsets each named consumer is behind the head."""
    consumers, head = store.consumers(), store.head
    return {name: head - offset for name, offset in consumers.items()}
