"""What retention may take of sessions and the ledger, and what it must leave them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from eventstore import Store
from eventstore_projections._kit.lease import EXTENDED, LEASE
from eventstore_projections._sessions import index as roster
from eventstore_projections._sessions.ledger.layout import WRITES


def spent_session_events(store: Store) -> Iterator[int]:
    """A retention policy: lease renewals and notes of writes that later ones have replaced."""
    for stream in store.streams(roster.PREFIX):
        leased = (event for event in store.read(stream, data=False) if LEASE in event.meta)
        yield from (event.offset for event, _ in pairwise(leased) if event.type == EXTENDED)
    yield from (offset for offset, _ in pairwise(store.offsets(WRITES)))


def points_needed(store: Store) -> list[int]:
    """Where the keys must stay readable: ``last_session`` shows the features as they stood."""
    end = roster.last_end(store)
    return [end.offset] if end else []
