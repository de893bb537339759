"""Memories, as upkeep and the tools see them."""

from __future__ import annotations

from typing import Any

from eventstore import Event, Index, InvalidInputError, Store, stream_parts
from eventstore_projections._kit.deadlines import EXPIRED
from eventstore_projections._kit.idle import drop_idle
from eventstore_projections._kit.kind import Kind, Limit, Pruner, Selection, Selector
from eventstore_projections._memories import items, retention
from eventstore_projections._memories.order import MEMORY_ORDER
from eventstore_projections._memories.retention import MEMORY_EXPIRY

_REASON = "$memories"
_BOOKKEEPING = frozenset(
    {"first", "created", "created_at", "updated_at", "ttl_seconds", "expires_at", "imported"}
    | {"index", "embedded_by", "vectors"}
)


class MemoryKind(Kind):
    name, plural = "memory", "memories"
    roots = ("$memory",)
    limits = (
        Limit("keep_memory_versions", "Keep the last N versions of each memory."),
        Limit("memories_idle_for", "Drop memories not written for this long.", is_age=True),
    )
    selectors = (Selector("memory", "The memories in a namespace, written as LABEL/LABEL."),)

    def content(self, store: Store, event: Event) -> tuple[Any, Any]:
        """Neither vectors nor bookkeeping: "first" and "created" would match every item."""
        meta = {name: value for name, value in event.meta.items() if name not in _BOOKKEEPING}
        return None if event.type == items.EMBEDDED else event.data, meta

    def projections(self, store: Store) -> list[Index]:
        return [MEMORY_EXPIRY, MEMORY_ORDER]

    def prune(self, pruner: Pruner, limits: dict[str, Any]) -> None:
        store = pruner.store
        pruner.prune(EXPIRED, MEMORY_EXPIRY.expired(store))
        if (age := limits.get("memories_idle_for")) is not None:
            drop_idle(pruner, _REASON, items.PREFIX, age, retention.delete, retention.unshielded)
        if (keep := limits.get("keep_memory_versions")) is not None:
            pruner.prune(_REASON, retention.unshielded(store, retention.old_versions(store, keep)))

    def select(self, store: Store, given: dict[str, Any]) -> Selection:
        return select_memories(store, given["memory"])


def select_memories(store: Store, labels: str | items.Namespace) -> Selection:
    """A namespace and those below it, deleted items too. In text, ``%2F`` is a label's slash."""
    if isinstance(labels, str):
        labels = tuple(stream_parts("/" + labels.removesuffix("/")))
    if not isinstance(labels, tuple | list) or not labels or not all(labels):
        raise InvalidInputError(
            'Name memories by their labels, as "users/ana" or ("users", "ana").'
        )
    found = Selection(store.streams(items.stream_of(labels, "")))
    if store.version(stream := items.stream_of(labels[:-1], labels[-1])):
        found.traces.append(f"the memory that has {labels[-1]!r:.200} as its key: {stream}")
    return found
