"""Keys, as upkeep and the tools see them."""

from __future__ import annotations

from typing import Any

from eventstore import Index, Store, stream_parts
from eventstore_projections._keys import retention
from eventstore_projections._keys.worktree import WorktreeKeyTable
from eventstore_projections._kit.deadlines import EXPIRED
from eventstore_projections._kit.kind import Kind, Limit, Pruner, Selection, Selector


class KeyKind(Kind):
    name, plural = "key", "keys"
    roots = ("$key",)
    grouped_by = "namespace"
    limits = (
        Limit("keep_versions", "Keep each key's last N versions.", suggested=1),
        Limit("versions_older_than", "Drop versions replaced so long ago.", is_age=True),
    )
    selectors = (
        Selector("key", "A key, with all its history."),
        Selector("namespace", "A namespace and those below it, or that of --key.", short="-n"),
    )

    def name_of(self, stream: str) -> str:
        return "/".join(stream_parts(stream)).removeprefix("default/")

    def projections(self, store: Store) -> list[Index]:
        return [retention.KEY_EXPIRY]

    def prune(self, pruner: Pruner, limits: dict[str, Any]) -> None:
        store = pruner.store
        expired = retention.expired_keys(store)
        if not pruner.dry_run:
            retention.end_expired_keys(store, expired)
        pruner.prune(EXPIRED, expired)
        if limits:
            keep, age = limits.get("keep_versions"), limits.get("versions_older_than")
            offsets = retention.superseded_versions(store, keep, age, pruner.needed_points)
            pruner.prune("superseded", offsets, blocks_restore=True)

    def select(self, store: Store, given: dict[str, Any]) -> Selection:
        return WorktreeKeyTable(store).select(given.get("key"), given.get("namespace", "default"))
