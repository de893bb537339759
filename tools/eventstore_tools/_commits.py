"""Points that lie inside a commit."""

from __future__ import annotations

from eventstore import Store, stream_name
from eventstore.toolkit import commit_of


def commit_split_by(store: Store, offset: int) -> range | None:
    """The commit that changed keys both up to this offset and after it. Nobody saw that state."""
    commit, keys = commit_of(store, offset), stream_name("key", "")
    sides = (offset, commit[-1]), (commit[0] - 1, offset)
    found = (store.read(prefix=keys, after=a, until=b, limit=1, data=False) for a, b in sides)
    return commit if all(map(any, found)) else None
