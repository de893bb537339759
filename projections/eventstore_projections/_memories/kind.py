"""Memories, as upkeep and the tools see them."""

from __future__ import annotations

from typing import Any

from eventstore import Index, Store
from eventstore_projections._kit.deadlines import EXPIRED
from eventstore_projections._kit.expiry import Expiry
from eventstore_projections._kit.kind import Kind, Pruner

MEMORY_EXPIRY = Expiry("memory")


class MemoryKind(Kind):
    name, plural = "memory", "memories"
    roots = ("$memory",)

    def projections(self, store: Store) -> list[Index]:
        return [MEMORY_EXPIRY]

    def prune(self, pruner: Pruner, limits: dict[str, Any]) -> None:
        pruner.prune(EXPIRED, MEMORY_EXPIRY.expired(pruner.store))
