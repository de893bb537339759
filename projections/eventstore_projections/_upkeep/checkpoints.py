"""Checkpoints as state sees them: listed with their episodes, and taken by a timer."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

from eventstore import Checkpoint, Event, Store
from eventstore.toolkit import RESERVED_PREFIX, read_together
from eventstore_projections._episodes.episodes import Episodes
from eventstore_projections._kit.lease import EXTENDED

AUTOMATIC = "automatic"
_EARLY = 0.9  # a timer that fires a little early must not have to wait another whole interval


def list_checkpoints(store: Store, episodes: Episodes | None = None) -> list[dict[str, Any]]:
    """The checkpoints that are kept, oldest first. An imported one shows what it was saved with."""
    count = (episodes or Episodes(store)).count

    def describe(kept: Checkpoint) -> dict[str, Any]:
        return {
            "checkpoint_id": kept.id,
            "timestamp": kept.meta.get("timestamp") or kept.time.isoformat(),
            "episode_count": kept.meta.get("episode_count") or count(kept.offset),
            "offset": kept.offset,
        }

    return read_together(store, lambda: [*map(describe, store.checkpoints())])


def first_change_after(store: Store, kept: list[Checkpoint]) -> Event | None:
    """The oldest event that no checkpoint covers. Bookkeeping is no change."""
    since = store.read(after=max((checkpoint.offset for checkpoint in kept), default=0), data=False)
    return next(
        (e for e in since if not e.stream.startswith(RESERVED_PREFIX) and e.type != EXTENDED), None
    )


def checkpoint_if_due(store: Store, interval_seconds: float, keep: int) -> None:
    """Take one only after a change: at most one per interval, across all processes."""

    def is_due() -> bool:
        kept = store.checkpoints()
        times = [checkpoint.time for checkpoint in kept if checkpoint.meta.get(AUTOMATIC)]
        if times and abs(store.now() - times[-1]) < timedelta(seconds=interval_seconds * _EARLY):
            return False
        return first_change_after(store, kept) is not None

    def take() -> None:
        if is_due():
            store.checkpoint(meta={AUTOMATIC: True})
            automatic = [c for c in store.checkpoints() if c.meta.get(AUTOMATIC)]
            for oldest in automatic[:-keep]:
                store.delete_checkpoint(oldest.id)

    if is_due():  # first without the lock, as it mostly is not
        store.atomically(take)
