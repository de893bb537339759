"""Jobs, as upkeep and the tools see them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from eventstore import Index, Projection, Store, stream_parts
from eventstore_projections._kit.kind import Kind, Limit, Pruner
from eventstore_projections._queue.jobs import PREFIX, Claims, Submissions, ended_jobs


class JobKind(Kind):
    name, plural = "job", "jobs"
    roots = ("$job",)
    limits = (Limit("jobs_older_than", "Drop jobs that ended so long ago.", is_age=True),)
    has_versions = False

    def projections(self, store: Store) -> Iterator[Projection[Any] | Index]:
        yield Submissions()
        yield from map(Claims, sorted({stream_parts(name)[0] for name in store.streams(PREFIX)}))

    def prune(self, pruner: Pruner, limits: dict[str, Any]) -> None:
        if limits:
            pruner.prune("$jobs", ended_jobs(pruner.store, limits["jobs_older_than"]))
