"""Sessions and the ledger, as upkeep and the tools see them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from eventstore import Store
from eventstore_projections._kit.deadlines import EXPIRED
from eventstore_projections._kit.kind import Kind, Pruner, Selection, Selector
from eventstore_projections._kit.lease import EXTENDED, LEASE
from eventstore_projections._sessions import index
from eventstore_projections._sessions.ledger.layout import WRITES


def spent_session_events(store: Store) -> Iterator[int]:
    """A retention policy: lease renewals and notes of writes that later ones have replaced."""
    for stream in store.streams(index.PREFIX):
        leased = (event for event in store.read(stream, data=False) if LEASE in event.meta)
        yield from (event.offset for event, _ in pairwise(leased) if event.type == EXTENDED)
    yield from (offset for offset, _ in pairwise(store.offsets(WRITES)))


class SessionKind(Kind):
    name, plural = "session", "sessions"
    roots = ("$session", index.INDEX, "$ledger")
    selectors = (Selector("session", "A session's task, metadata and result."),)

    def needed_points(self, store: Store) -> list[int]:
        """``STATE.json`` shows the features as they stood when the last session ended."""
        end = index.last_end(store)
        return [end.offset] if end else []

    def prune(self, pruner: Pruner, limits: dict[str, Any]) -> None:
        pruner.prune(EXPIRED, spent_session_events(pruner.store))

    def select(self, store: Store, given: dict[str, Any]) -> Selection:
        traces = ["the session's id, in the metadata of what it wrote"]
        return Selection(index.session_streams(store, given["session"]), traces=traces)
