"""Pruning by all of our policies at once, and archiving before it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from eventstore import Backup, Duration, Removal, Store
from eventstore.toolkit import check_count, to_seconds
from eventstore_projections._keys.retention import (
    end_expired_keys,
    expired_keys,
    old_episodes,
    superseded_versions,
)
from eventstore_projections._kit.deadlines import EXPIRED
from eventstore_projections._kit.expiry import CACHE_EXPIRY, MEMORY_EXPIRY
from eventstore_projections._queue.jobs import ended_jobs
from eventstore_projections._sessions.kind import spent_session_events
from eventstore_projections.threads._retention import prune_threads

_ARCHIVES = "$archives"

Policy = Callable[[Store], Iterable[int]]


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

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if limit is not None and name.startswith("keep_"):
                check_count(limit, name, least=0 if name == "keep_episodes" else 1)
            elif limit is not None:
                to_seconds(limit, name)

    def prune(self, store: Store, *, dry_run: bool = False) -> dict[str, Removal]:
        """Returns what went, or would go, for each reason."""
        return self._prune(store, self._policies(), store.head, dry_run)

    def archive(
        self,
        store: Store,
        destination: str | os.PathLike[str],
        *,
        progress: Callable[[int, int], object] | None = None,
    ) -> tuple[Backup, dict[str, Removal]]:
        """Back up to a new place, which is then left alone, and prune of what it holds.

        If nothing is said, every superseded version of a key goes.
        """
        is_unset = all(value is None for value in vars(self).values())
        policies = (Retention(keep_versions=1) if is_unset else self)._policies()
        backup = store.backup(destination, archive=True, progress=progress)
        store.append(_ARCHIVES, "$Archived", {"location": backup.location, "head": backup.head})
        return backup, self._prune(store, policies, backup.head, dry_run=False)

    def _policies(self) -> dict[str, list[Policy]]:
        """By the reason that the log gives for what they prune."""
        expired = [expired_keys, CACHE_EXPIRY.expired, MEMORY_EXPIRY.expired, spent_session_events]
        policies: dict[str, list[Policy]] = {EXPIRED: [*expired]}
        for reason, policy, keep, age in (
            ("superseded", superseded_versions, self.keep_versions, self.versions_older_than),
            ("$episodes", old_episodes, self.keep_episodes, self.episodes_older_than),
        ):
            if (keep, age) != (None, None):
                policies[reason] = [partial(policy, keep=keep, older_than=age)]
        if self.jobs_older_than is not None:
            policies["$jobs"] = [partial(ended_jobs, older_than=self.jobs_older_than)]
        return policies

    def _prune(
        self, store: Store, policies: dict[str, list[Policy]], until: int, dry_run: bool
    ) -> dict[str, Removal]:
        if not dry_run:
            end_expired_keys(store)
        counted: set[int] = set()  # in a dry run, what one policy named is still there for the next

        def bounded(policy: Policy, store: Store) -> Iterator[int]:
            for offset in policy(store):
                if offset <= until and offset not in counted:
                    if dry_run:
                        counted.add(offset)
                    yield offset

        removals = {
            reason.lstrip("$"): store.prune(
                *(partial(bounded, p) for p in some), reason=reason, dry_run=dry_run
            )
            for reason, some in policies.items()
        }
        keep_last, idle = self.keep_thread_checkpoints, self.threads_idle_for
        if (keep_last, idle) != (None, None):  # a thread is judged and pruned in one commit
            removals["threads"] = prune_threads(store, keep_last, idle, "", dry_run, until)
        return removals


def list_archives(store: Store) -> list[str]:
    """Where archives of this log were put. Erasure does not reach them."""
    return [event.data["location"] for event in store.read(_ARCHIVES)]
