"""Whether pruning can have touched the state at a point."""

from __future__ import annotations

from collections.abc import Iterator

from eventstore import Event, Store
from eventstore.toolkit import CHECKPOINTS_STREAM, REMOVALS_STREAM


def prunings_that_reach(store: Store, offset: int) -> Iterator[Event]:
    """Those after the offset, up to when a kept checkpoint began to shield it.

    A checkpoint can be taken of an earlier point, and does not bring back what went before that.
    """
    ids = {kept.id for kept in store.checkpoints() if kept.offset == offset}
    shielded_from = None
    if ids:
        taken = store.read(CHECKPOINTS_STREAM, types="$CheckpointTaken", after=offset)
        shielded_from = min({e.data["id"]: e.offset for e in taken if e.data["id"] in ids}.values())
    return store.read(REMOVALS_STREAM, types="$Pruned", after=offset, until=shielded_from)
