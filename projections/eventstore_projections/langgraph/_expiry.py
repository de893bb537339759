"""A saver's ``ttl``: threads that have been idle for too long."""

from __future__ import annotations

from datetime import datetime

from eventstore import Store
from eventstore.toolkit import background_task
from eventstore_projections._kit.deadlines import time_before
from eventstore_projections.threads import _retention as retention
from eventstore_projections.threads._indexes import ThreadIndexes

_MAX_SWEEP_INTERVAL_SECONDS = 3600
_SWEEPS_PER_TTL = 100


class IdleThreads:
    """A thread that is asked for is dropped at once. All others are left to a background sweep."""

    def __init__(self, store: Store, ttl_seconds: float) -> None:
        self._store = store
        self._ttl_seconds = ttl_seconds
        interval = min(ttl_seconds / _SWEEPS_PER_TTL, _MAX_SWEEP_INTERVAL_SECONDS)
        self._sweeping = background_task(store, self._sweep, interval)

    def since(self) -> datetime:
        """A thread whose last write is before this has expired."""
        return time_before(self._store, self._ttl_seconds)

    def drop(self, stream: str) -> None:
        """If it has expired."""

        def drop() -> None:
            retention.apply([ThreadIndexes.of(self._store).get(stream)], None, self.since())

        if not self._store.readonly:
            self._store.atomically(drop)

    def sweep_if_due(self) -> None:
        if not self._store.readonly:
            self._sweeping.run_if_due()

    def _sweep(self) -> None:
        retention.prune_threads(self._store, None, self._ttl_seconds, "", dry_run=False)
