"""A queue in which work that is asked for twice is done once. ``jobs`` has its events."""

from __future__ import annotations

import os
import platform
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import chain, islice
from typing import Any, get_args

from eventstore import (
    Duration,
    Event,
    InvalidInputError,
    NewEvent,
    Store,
    stream_name,
    stream_parts,
)
from eventstore.toolkit import (
    IN_A_THREAD,
    Steps,
    before_reading,
    check_count,
    check_name,
    read_each,
    read_together,
    steps_of,
    stepwise,
)
from eventstore_projections._aio_types import JobAio, TicketAio, WorkQueueAio
from eventstore_projections._errors import StateError
from eventstore_projections._kit.arguments import check_limit, check_store
from eventstore_projections._kit.attribution import attributed
from eventstore_projections._kit.deciding import append_decided
from eventstore_projections._kit.lease import EXTENDED, RELEASED, Lease, lease_seconds
from eventstore_projections._kit.waiting import Wait, WaitTimeoutError
from eventstore_projections._queue.jobs import (
    CLAIMED,
    COMPLETED,
    ENDINGS,
    FAILED,
    JOINED,
    SUBMITTED,
    Claims,
    JobRecord,
    JobState,
    OpenJob,
    Progress,
    Submissions,
    job_record,
    open_job,
)

_SUBMISSIONS = Submissions()
_WORTH_WAKING = (CLAIMED, EXTENDED, *ENDINGS)  # a ticket need not hear of those who join
_ALL_BUT_JOINS = (SUBMITTED, *_WORTH_WAKING)


class JobFailedError(StateError):
    """A job's worker reported a failure, or every worker that took it was lost."""

    def __init__(self, key: str, error: str) -> None:
        super().__init__(key, error)
        self.key = key
        self.error = error

    def __str__(self) -> str:
        return f"The job {self.key!r:.200} failed: {self.error}"


class WorkQueue:
    """Jobs by key, oldest first, for any number of threads and processes.

    A job is given to ``max_attempts`` workers at most. The log records ``actor`` as who asked or
    ran; by default it is ``host:pid``.
    """

    def __init__(
        self, store: Store, name: str, *, max_attempts: int = 3, actor: str | None = None
    ) -> None:
        self.store = check_store(store)
        self.name = check_name(name, "A queue's name")
        self._max_attempts = check_count(max_attempts, "max_attempts", least=1)
        self._actor = None if actor is None else check_name(actor, "An actor")
        self._prefix = stream_name("job", name, "")
        self._claims = Claims(name)
        store.register(_SUBMISSIONS)

    @property
    def aio(self) -> WorkQueueAio:
        """The same methods for asyncio."""
        return WorkQueueAio(self)

    @staticmethod
    def names(store: Store) -> list[str]:
        """The queues that have jobs in a store, sorted."""
        names: list[str] = []
        past: tuple[Any, ...] | None = None
        while row := next(store.query(_SUBMISSIONS, start=past, limit=1), None):
            names.append(str(row.key[0]))
            past = (row.key[0], store.head + 1)
        return sorted(set(names))

    @stepwise
    def submit(self, key: str, payload: Any = None) -> Steps[Ticket]:
        """Ask for a job. While one of this key waits or runs, join it; it keeps its payload."""
        yield IN_A_THREAD
        stream = stream_name("job", self.name, check_name(key, "A job's key"))
        meta = self._meta(max_attempts=self._max_attempts) | RELEASED
        submitted = NewEvent(stream, SUBMITTED, payload, meta=meta)

        def submit_or_join() -> list[NewEvent]:
            if (job := open_job(self.store, stream)) is None:
                return [submitted]
            if failure := self._failure_if_lost(stream, job):
                return [failure, submitted]
            return [NewEvent(stream, JOINED, meta=self._meta(job=job.id, follows=job.latest))]

        *_, event = yield from append_decided(self.store, stream, submit_or_join, _ALL_BUT_JOINS)
        return Ticket(event.meta.get("job", event.offset), key, event.type == JOINED, self)

    def ticket(self, id: int) -> Ticket:
        """A ticket for a job that was submitted before, perhaps by another process."""
        return Ticket(id, stream_parts(self._submission(id).stream)[1], joined=True, _queue=self)

    @stepwise
    def claim(self, lease: Duration = 30, timeout: Duration | None = None) -> Steps[Job | None]:
        """Take the oldest job for the time of ``lease``; ``None`` if none comes by ``timeout``."""
        seconds, wait = lease_seconds(lease), Wait(self.store, timeout)
        while True:
            yield IN_A_THREAD
            head, now, progress, first = read_together(self.store, self._look_for_work)
            others = (it for it in self._candidates(progress, now) if it != first)
            for stream, id in chain([first], others) if first else ():
                if job := self.store.atomically(partial(self._take, stream, id, seconds)):
                    return job
            deadline = min((end for end in progress.leases.values() if end > now), default=None)
            if not (yield from wait.sleep(head, deadline, prefixes=[self._prefix])):
                return None

    def jobs(
        self, state: JobState | None = None, *, limit: int | None = None, data: bool = True
    ) -> Iterator[JobRecord]:
        """The jobs, newest first. Without ``data``: no payloads, results or errors."""
        if state is not None and state not in get_args(JobState):
            raise InvalidInputError(f"state must be one of {get_args(JobState)}, not {state!r}.")
        record, at_once = partial(self._record, data=data), min(check_limit(limit) or 256, 256)
        records = read_each(self.store, record, self._ids_that_may_be(state), at_once=at_once)
        wanted = (job for job in records if job and state in (None, job.state))
        return islice(wanted, check_limit(limit))

    def _ids_that_may_be(self, state: JobState | None) -> Iterable[int]:
        """Newest first. Those past the cursor wait; of the others, those with a lease run."""
        start = stop = None
        if state is not None:
            progress = self.store.project(self._claims)
            if state in ("running", "stalled"):
                held = read_each(self.store, partial(open_job, self.store), progress.leases)
                return sorted((job.id for job in held if job), reverse=True)
            edge = (self.name, progress.cursor + 1)
            start, stop = (edge, None) if state == "waiting" else (None, edge)
        rows = self.store.query(_SUBMISSIONS, (self.name,), start=start, stop=stop, reverse=True)
        return (row.offset for row in rows)

    def _record(self, id: int, data: bool) -> JobRecord | None:
        if (submitted := next(self.store.events_at([id], data=data), None)) is None:
            return None
        following = self.store.read(submitted.stream, after=id, data=data)
        return job_record(submitted, following, self.store.now())

    def _submission(self, id: int) -> Event:
        event = next(self.store.events_at([id], data=False), None)
        if event is None or event.type != SUBMITTED or not event.stream.startswith(self._prefix):
            raise StateError(
                f"The queue has no job {id}; it may be pruned or erased. Submit it again."
            )
        return event

    def _look_for_work(self) -> tuple[int, datetime, Progress, tuple[str, int | None] | None]:
        progress, now = self.store.project(self._claims), self.store.now()
        return self.store.head, now, progress, next(self._candidates(progress, now), None)

    def _candidates(self, progress: Progress, now: datetime) -> Iterator[tuple[str, int | None]]:
        """Streams whose job has stalled; then the jobs that were never claimed, with their ids."""
        yield from ((stream, None) for stream, end in progress.leases.items() if end <= now)
        after: tuple[str, int] = (self.name, progress.cursor + 1)
        while row := next(self.store.query(_SUBMISSIONS, after[:1], start=after, limit=1), None):
            for event in self.store.events_at([row.offset], data=False):
                yield event.stream, event.offset
            after = (self.name, row.offset + 1)

    def _take(self, stream: str, id: int | None, seconds: float) -> Job | None:
        """Under the lock. The key may have a newer job by now, which must wait its turn."""
        job = self._viable_job(stream)
        if job is None or not (
            job.is_stalled(self.store.now()) or (job.attempts, job.id) == (0, id)
        ):
            return None
        lease, attempt = Lease(self.store, stream, seconds), job.attempts + 1
        meta = self._meta(job=job.id, attempt=attempt, follows=job.id)
        lease.take(CLAIMED, expected_version=self.store.version(stream), meta=meta)
        (submitted,) = self.store.events_at([job.id])
        key = stream_parts(stream)[1]
        return Job(job.id, key, submitted.data, attempt, lease, self._meta(job=job.id))

    def _viable_job(self, stream: str) -> OpenJob | None:
        """Under the lock: the stream's open job. One that has lost its last worker is failed."""
        job = open_job(self.store, stream)
        if job is not None and (failure := self._failure_if_lost(stream, job)):
            self.store.append_many([failure])
            return None
        return job

    def _failure_if_lost(self, stream: str, job: OpenJob) -> NewEvent | None:
        if not (job.is_last_attempt and job.is_stalled(self.store.now())):
            return None
        error = f"no worker finished within its lease (attempts: {job.attempts})"
        return NewEvent(stream, FAILED, error, meta=self._meta(job=job.id) | RELEASED)

    def _meta(self, **fields: Any) -> dict[str, Any]:
        actor = f"{platform.node()}:{os.getpid()}" if self._actor is None else self._actor
        return attributed(self.store, actor=actor, **fields)

    def _outcome(self, id: int, timeout: Duration | None) -> Steps[Event]:
        wait = Wait(self.store, timeout)
        while True:
            yield from before_reading(self.store)
            head, stream, ending, job = read_together(self.store, partial(self._look_at, id))
            if ending is not None:
                return ending
            # With no worker left to notice that the last one died, those who wait must.
            deadline = job.expires_at if job and job.is_last_attempt else None
            if job and deadline and job.is_stalled(self.store.now()):
                if not self.store.readonly:
                    yield IN_A_THREAD
                    self.store.atomically(partial(self._viable_job, stream))
                    continue
                deadline = None
            sleep = wait.sleep(
                head, deadline, streams=[stream], types=_WORTH_WAKING, unless_removed=id
            )
            if not (yield from sleep):
                raise WaitTimeoutError(f"Job {id} has not ended yet. It goes on; ask again later.")

    def _look_at(self, id: int) -> tuple[int, str, Event | None, OpenJob | None]:
        """The head, and a job's stream, with its ending or else its state."""
        head, stream = self.store.head, self._submission(id).stream
        last = self.store.last(stream, data=False)
        if last is not None and last.type in ENDINGS and last.meta.get("job") == id:
            return head, stream, next(self.store.events_at([last.offset])), None
        if (job := open_job(self.store, stream)) is not None and job.id == id:
            return head, stream, None, job
        return (
            head,
            stream,
            next(self.store.read(stream, types=ENDINGS, after=id, limit=1), None),
            job,
        )


@dataclass(eq=False)
class Ticket:
    """A claim on one job's outcome. ``joined`` says that the job had been asked for already."""

    id: int
    key: str
    joined: bool
    _queue: WorkQueue

    @property
    def aio(self) -> TicketAio:
        """The same methods for asyncio."""
        return TicketAio(self)

    @stepwise
    def result(self, timeout: Duration | None = None) -> Steps[Any]:
        """Wait for the job's result. Raises ``JobFailedError``, or ``TimeoutError``."""
        ending = yield from self._queue._outcome(self.id, timeout)
        if ending.type == FAILED:
            raise JobFailedError(self.key, ending.data)
        return ending.data

    def __repr__(self) -> str:
        return f"<Ticket for job {self.id}, {self.key!r}>"


@dataclass(eq=False)
class Job:
    """A job in a worker's hands. Each method raises ``LeaseLostError`` once it has left them."""

    id: int
    key: str
    payload: Any
    attempt: int
    _lease: Lease
    _meta: dict[str, Any]

    @property
    def aio(self) -> JobAio:
        """The same methods for asyncio."""
        return JobAio(self)

    @stepwise
    def complete(self, result: Any = None) -> Steps[None]:
        """End the job, and give every ticket this result."""
        yield from steps_of(self._lease.release)(COMPLETED, result, meta=self._meta)

    @stepwise
    def fail(self, error: str | BaseException) -> Steps[None]:
        """End the job, and have every ticket raise ``JobFailedError``. It is not tried again."""
        text = f"{type(error).__name__}: {error}" if isinstance(error, BaseException) else error
        yield from steps_of(self._lease.release)(FAILED, str(text), meta=self._meta)

    @stepwise
    def extend(self, lease: Duration | None = None) -> Steps[None]:
        """Start the lease afresh, for as long as before or for ``lease``."""
        return steps_of(self._lease.extend)(lease)

    @contextmanager
    def kept_alive(self) -> Iterator[None]:
        """Extend the lease in the background for as long as a ``with`` block runs."""
        with self._lease.kept_alive():
            yield

    def __repr__(self) -> str:
        return f"<Job {self.id}, {self.key!r}, attempt {self.attempt}>"
