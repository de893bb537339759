"""Pruning every kind at once, and archiving before it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain
from typing import Any

from eventstore import Backup, Duration, InvalidInputError, Removal, Store
from eventstore.toolkit import check_count, read_each, to_seconds
from eventstore_projections.kinds import Kind, Pruner, all_kinds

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
    kinds = all_kinds()
    needs = [_checkpoint_offsets, *(kind.needed_points for kind in kinds)]
    needed = sorted(chain.from_iterable(read_each(store, lambda need: [*need(store)], needs)))
    ages = {limit.name for kind in all_kinds() for limit in kind.limits if limit.is_age}
    given = given | {name: timedelta(seconds=to_seconds(given[name])) for name in ages & {*given}}
    pruner = Pruner(store, until, needed, dry_run)

    def limits_of(kind: Kind) -> dict[str, Any]:
        return {limit.name: given[limit.name] for limit in kind.limits if limit.name in given}

    def look(kind: Kind) -> _Probe:
        probe = _Probe(store, until, needed, True)
        if not limits_of(kind):
            kind.prune(probe, {})
        return probe

    for kind, probe in zip(kinds, [*read_each(store, look, kinds)], strict=True):
        if limits_of(kind) or any(it != Removal() for it in probe.removals.values()):
            kind.prune(pruner, limits_of(kind))
        for reason in probe.removals:
            pruner.count(reason, Removal())
    return pruner.removals


def _checkpoint_offsets(store: Store) -> list[int]:
    return [checkpoint.offset for checkpoint in store.checkpoints()]


class _Probe(Pruner):
    """Finds whether a kind has anything to prune. Most have not, and all can be asked at once."""

    def prune(self, reason: str, offsets: Iterable[int], *, blocks_restore: bool = False) -> None:
        self.count(reason, Removal(events=int(any(offsets))))


def list_archives(store: Store) -> list[str]:
    """Where archives of this log were put. Erasure does not reach them."""
    return [event.data["location"] for event in store.read(_ARCHIVES)]
