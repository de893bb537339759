"""Episodes and introspection records, as upkeep and the tools see them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from eventstore import Duration, Store
from eventstore_projections._episodes.episodes import (
    EPISODES,
    INTROSPECTIONS,
    Episodes,
    Introspections,
)
from eventstore_projections._kit.kind import Kind, Limit, Pruner, Selection, Selector

REASON = "$episodes"


def old_episodes(store: Store, keep: int | None, older_than: Duration | None) -> Iterator[int]:
    """Episodes and introspection records past a count or an age."""
    for records in (Episodes, Introspections):
        yield from records(store, max_count=keep, max_age=older_than)._archived_offsets()


class EpisodeKind(Kind):
    name, plural = "episode", "episodes"
    roots = (EPISODES.stream, INTROSPECTIONS.stream)
    limits = (
        Limit("keep_episodes", "Keep the last N episodes.", least=0),
        Limit("episodes_older_than", "Drop episodes of this age.", is_age=True),
    )
    selectors = (
        Selector("episodes", "The episodes that match.", takes_criteria=True),
        Selector("introspections", "The introspection records that match.", takes_criteria=True),
    )
    has_versions = False

    def prune(self, pruner: Pruner, limits: dict[str, Any]) -> None:
        if limits:
            keep, age = limits.get("keep_episodes"), limits.get("episodes_older_than")
            pruner.prune(REASON, old_episodes(pruner.store, keep, age))

    def select(self, store: Store, given: dict[str, Any]) -> Selection:
        records = {"episodes": Episodes(store), "introspections": Introspections(store)}
        return Selection(offsets=[n for name in given for n in records[name]._select(given[name])])
