"""What one open store has counted, and what its backend reports."""

from __future__ import annotations

from collections import deque

import msgspec

from eventstore._diagnostics import diagnose

_RECENT_COMMITS = 1024
_SLOW_COMMIT_SECONDS = 1.0


class Metrics(msgspec.Struct, frozen=True):
    """Counts are this ``Store`` object's, since it was opened."""

    commits: int
    conflicts: int
    """Appends refused for a version, a head or an id."""
    commit_seconds_total: float
    commit_seconds: dict[str, float]
    """``p50``, ``p95``, ``p99`` and ``max`` of the last 1,024, with the wait for the lock."""
    cache_bytes: int
    free_bytes: int | None
    """On the store's disk; ``None`` on a server."""
    stale_readers: int | None
    """Reads, in any process, so old that they make the file grow; ``None`` on a server."""


class Meter:
    """Takes no lock: a race can lose a count, and nothing else."""

    def __init__(self) -> None:
        self.commits = self.conflicts = self.piece_bytes = 0
        self.total_seconds = 0.0
        self._recent: deque[float] = deque(maxlen=_RECENT_COMMITS)

    def committed(self, seconds: float) -> None:
        self.commits += 1
        self.total_seconds += seconds
        self._recent.append(seconds)
        if seconds >= _SLOW_COMMIT_SECONDS:
            diagnose("warning", "slow_commit", seconds=round(seconds, 3))

    def conflicted(self) -> None:
        self.conflicts += 1

    def percentiles(self) -> dict[str, float]:
        recent = sorted(self._recent.copy())
        ranks = {"p50": 0.5, "p95": 0.95, "p99": 0.99, "max": 1} if recent else {}
        return {name: recent[round(rank * (len(recent) - 1))] for name, rank in ranks.items()}
