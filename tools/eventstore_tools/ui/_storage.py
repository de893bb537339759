"""Where the bytes are, and whether the log verifies. Each reads the whole log."""

from __future__ import annotations

from eventstore import Store
from eventstore.toolkit import to_jsonable
from eventstore_projections import built_in_projections, measure_usage
from eventstore_tools.ui._query import Query
from eventstore_tools.ui._values import Json


def usage(store: Store, query: Query) -> Json:
    """Mappings go as pairs, since JavaScript puts keys that look like numbers first."""
    found = measure_usage(store)
    totals = ("size_bytes", "events", "removed_events", "stored_bytes", "value_bytes")
    return {name: getattr(found, name) for name in totals} | {
        "kinds": [*found.kinds.items()],
        "streams": [(name, used.stored_bytes) for name, used in found.streams.items()],
        "namespaces": [*found.namespaces.items()],
        "threads": [*found.threads.items()],
        "groups": [
            (title, [(group.name, group.stored_bytes) for group in groups])
            for title, groups in found.groups.items()
        ],
    }


def verify(store: Store, query: Query) -> Json:
    report = store.verify(projections=built_in_projections(store))
    fingerprint = store.fingerprint() if report.ok else None
    return {**to_jsonable(report), "fingerprint": fingerprint}
