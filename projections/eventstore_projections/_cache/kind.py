"""Cache entries, as upkeep and the tools see them."""

from __future__ import annotations

from typing import Any

from eventstore import Index, Store
from eventstore_projections._kit.deadlines import EXPIRED
from eventstore_projections._kit.expiry import Expiry
from eventstore_projections._kit.kind import Kind, Pruner

CACHE_EXPIRY = Expiry("cache")


class CacheKind(Kind):
    name, plural = "cache", "cache entries"
    roots = ("$cache",)

    def projections(self, store: Store) -> list[Index]:
        return [CACHE_EXPIRY]

    def prune(self, pruner: Pruner, limits: dict[str, Any]) -> None:
        pruner.prune(EXPIRED, CACHE_EXPIRY.expired(pruner.store))
