"""What a queue's events mean. A key has one stream, in which its jobs follow one another.

    $job/<queue>/<key>    $JobSubmitted (the data is the payload), then any of $JobJoined,
                          $JobClaimed and $LeaseExtended, then $JobCompleted or $JobFailed

A join and a claim name, in ``follows``, the event at which a reader going back can go on.

A job's id is the offset of its submission. Jobs are first claimed in that order, so those that
wait are an index's rows past a cursor, and a fold need only hold the cursor and those that run.
Neither looks at a job that has ended.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, Literal, NamedTuple

import msgspec

from eventstore import Duration, Event, Index, Projection, Store, stream_name, stream_parts
from eventstore.toolkit import read_each
from eventstore_projections._kit.deadlines import EXPIRES_AT, time_before
from eventstore_projections._kit.lease import EXTENDED, going_back

PREFIX = "$job/"
SUBMITTED, JOINED, CLAIMED = "$JobSubmitted", "$JobJoined", "$JobClaimed"
COMPLETED, FAILED = ENDINGS = "$JobCompleted", "$JobFailed"

JobState = Literal["waiting", "running", "stalled", "completed", "failed"]


class JobRecord(msgspec.Struct):
    """A job as the log tells it."""

    id: int
    key: str
    state: JobState
    """``stalled`` is a job whose worker let the lease run out, and which nobody has taken since."""
    submitted_at: datetime
    max_attempts: int
    asked_by: list[str] = []
    run_by: list[str] = []
    """One for each attempt."""
    expires_at: datetime | None = None
    """When the lease runs out, while there is one."""
    ended_at: datetime | None = None
    payload: Any = None
    result: Any = None
    error: str | None = None


def job_record(submitted: Event, following: Iterable[Event], now: datetime) -> JobRecord:
    job = JobRecord(
        submitted.offset,
        stream_parts(submitted.stream)[1],
        "waiting",
        submitted.time,
        submitted.meta["max_attempts"],
        asked_by=[submitted.meta["actor"]],
        payload=submitted.data,
    )
    for event in following:
        if event.type == SUBMITTED:  # this job's end was erased
            break
        if event.type == JOINED:
            job.asked_by.append(event.meta["actor"])
        elif event.type in (CLAIMED, EXTENDED):
            if event.type == CLAIMED:
                job.run_by.append(event.meta["actor"])
            job.expires_at = event.meta[EXPIRES_AT]
            job.state = "running" if now < event.meta[EXPIRES_AT] else "stalled"
        elif event.type in ENDINGS:
            job.expires_at, job.ended_at = None, event.time
            if event.type == COMPLETED:
                job.state, job.result = "completed", event.data
            else:
                job.state, job.error = "failed", event.data
            break
    return job


class OpenJob(NamedTuple):
    """A job that has not ended, as its stream's last event that is no join tells it."""

    id: int
    attempts: int
    max_attempts: int
    expires_at: datetime | None
    latest: int
    """The offset of that event."""

    def is_stalled(self, now: datetime) -> bool:
        return self.expires_at is not None and self.expires_at <= now

    @property
    def is_last_attempt(self) -> bool:
        return self.attempts >= self.max_attempts


def open_job(store: Store, stream: str) -> OpenJob | None:
    """It costs the same however many have joined the job."""
    lease = claim = latest = None
    for event in going_back(store, stream):
        if event.type in ENDINGS:
            break
        if event.type == JOINED:
            continue
        latest = latest or event
        lease = lease or (event if event.type in (CLAIMED, EXTENDED) else None)
        claim = claim or (event if event.type == CLAIMED else None)
        if event.type == SUBMITTED:
            attempts = claim.meta["attempt"] if claim else 0
            expires_at = lease.meta[EXPIRES_AT] if lease else None
            return OpenJob(
                event.offset, attempts, event.meta["max_attempts"], expires_at, latest.offset
            )
    return None


def ended_jobs(store: Store, older_than: Duration) -> Iterator[int]:
    """A retention policy: the events of jobs that ended so long ago.

    A job that was open at a checkpoint stays whole. The pruner would spare one of its events,
    which without the job's end would read as a job that is still open.
    """
    horizon = store.offset_at(time_before(store, older_than))
    shields = [checkpoint.offset for checkpoint in store.checkpoints()]

    def of_key(stream: str) -> list[int]:
        ended, job = list[int](), list[int]()
        for event in store.read(stream, data=False):  # with until, a pruned horizon would raise
            if event.offset > horizon:
                break
            job.append(event.offset)
            if event.type in ENDINGS:
                if not any(job[0] <= shield < event.offset for shield in shields):
                    ended += job
                job = []
        return ended

    for offsets in read_each(store, of_key, store.streams(PREFIX)):
        yield from offsets


class Submissions(Index):
    """The jobs of each queue, oldest first."""

    name = "$job/submissions"
    prefixes = (PREFIX,)
    types = (SUBMITTED,)
    needs_data = False

    def rows(self, event: Event) -> Iterator[tuple[tuple[str, int], None]]:
        yield (stream_parts(event.stream)[0], event.offset), None


class Progress(msgspec.Struct):
    cursor: int = 0
    """The newest job that has been claimed."""
    leases: dict[str, datetime] = {}
    """When the lease on each running job's stream runs out, oldest job first."""


class Claims(Projection[Progress]):
    """How far one queue's workers have got."""

    types = (CLAIMED, EXTENDED, *ENDINGS)
    needs_data = False
    snapshot_every = 32  # each claim reads it, and it is small

    def __init__(self, queue: str) -> None:
        self.name = stream_name("job", queue, "claims")
        self.prefixes = [stream_name("job", queue, "")]

    def initial(self) -> Progress:
        return Progress()

    def apply(self, state: Progress, event: Event) -> Progress:
        if event.type in ENDINGS:
            state.leases.pop(event.stream, None)
        else:
            state.leases[event.stream] = event.meta[EXPIRES_AT]
            state.cursor = max(state.cursor, event.meta.get("job", 0))
        return state
