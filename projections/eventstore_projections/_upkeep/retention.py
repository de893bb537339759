"""Pruning every kind at once, and archiving before it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from eventstore import Backup, Duration, InvalidInputError, Removal, Store
from eventstore.toolkit import check_count, to_seconds
from eventstore_projections.kinds import Pruner, all_kinds

_ARCHIVES = "$archives"


@dataclass(frozen=True, kw_only=True)
class Retention:
    """What may be pruned. Whatever is past its TTL always may; the rest only as far as said."""

    keep_versions: int | None = None
    """For each key."""
    versions_older_than: Duration | None = None
    keep_episodes: int | None = None
    episodes_older_than: Duration | None = None
    keep_thread_checkpoints: int | None = None
    threads_idle_for: Duration | None = None
    jobs_older_than: Duration | None = None
    """Counted from a job's end."""
    limits: Mapping[str, int | Duration | None] | None = None
    """The limits of any kind, by name. The other fields are those of ours, spelled out."""
    keep_memory_versions: int | None = None
    memories_idle_for: Duration | None = None
    conversations_idle_for: Duration | None = None

    def __post_init__(self) -> None:
        known = {limit.name: limit for kind in all_kinds() for limit in kind.limits}
        for name, value in self._given().items():
            if name not in known:
                raise InvalidInputError(f"No kind has the limit {name!r}, only {list(known)}.")
            if known[name].is_age:
                to_seconds(value, name)
            else:
                check_count(value, name, known[name].least)

    def prune(self, store: Store, *, dry_run: bool = False) -> dict[str, Removal]:
        """Returns what went, or would go, for each reason."""
        return _prune(store, self._given(), store.head, dry_run)

    def archive(
        self,
        store: Store,
        destination: str | os.PathLike[str],
        *,
        progress: Callable[[int, int], object] | None = None,
        plain: bool = False,
    ) -> tuple[Backup, dict[str, Removal]]:
        """Back up to a new place, which is then left alone, and prune of what it holds.

        If nothing is said, every superseded version of a key goes. An encrypted store's archive
        has the same key, unless it is ``plain``.
        """
        backup = store.backup(destination, archive=True, progress=progress, plain=plain)
        store.append(_ARCHIVES, "$Archived", {"location": backup.location, "head": backup.head})
        return backup, _prune(
            store, self._given() or {"keep_versions": 1}, backup.head, dry_run=False
        )

    def _given(self) -> dict[str, Any]:
        named = {name: value for name, value in vars(self).items() if name != "limits"}
        every = [*named.items(), *(self.limits or {}).items()]
        return {name: value for name, value in every if value is not None}


def _prune(store: Store, given: dict[str, Any], until: int, dry_run: bool) -> dict[str, Removal]:
    needed = [checkpoint.offset for checkpoint in store.checkpoints()]
    needed += [offset for kind in all_kinds() for offset in kind.needed_points(store)]
    ages = {limit.name for kind in all_kinds() for limit in kind.limits if limit.is_age}
    given = given | {name: timedelta(seconds=to_seconds(given[name])) for name in ages & {*given}}
    pruner = Pruner(store, until, sorted(needed), dry_run)
    for kind in all_kinds():
        kind.prune(pruner, {it.name: given[it.name] for it in kind.limits if it.name in given})
    return pruner.removals


def list_archives(store: Store) -> list[str]:
    """Where archives of this log were put. Erasure does not reach them."""
    return [event.data["location"] for event in store.read(_ARCHIVES)]
