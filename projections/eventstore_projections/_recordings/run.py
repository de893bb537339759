"""One ``with`` block of a recording: what it reads and writes, and which threads are inside it."""

from __future__ import annotations

import sys
import threading
import time
import warnings
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import count, islice
from typing import Any, NamedTuple, Protocol, TypeVar
from weakref import ref

from eventstore import EventStoreError, NewEvent, VersionConflictError
from eventstore.toolkit import (
    Condition,
    Lock,
    Steps,
    after_fork,
    append_if,
    before_reading,
    stepwise,
)
from eventstore_projections._errors import StateError
from eventstore_projections._kit.attribution import attributed, is_in_event_loop
from eventstore_projections._recordings.errors import DivergenceError, causes, describe
from eventstore_projections._recordings.journal import ENDED, Entry, Journal
from eventstore_projections._recordings.matching import Scope

E = TypeVar("E", bound=BaseException)

_READ_AHEAD, _READ_AHEAD_BYTES = 128, 4_000_000
_FAILURES_KEPT = 256


class Place(NamedTuple):
    """Where in a recording a thread or task is. Those that it starts begin with a copy."""

    run: Run
    scope: Scope
    key: str | None
    """The idempotency key of the call that it is in."""
    after: int | None
    lane: object
    """The thread or task that it was made by."""
    since: float


class Running(Protocol):
    def cancel(self) -> None: ...


place: ContextVar[Place | None] = ContextVar("recording", default=None)
_open: dict[Run, None] = {}


def lane() -> object:
    task = sys.modules["asyncio"].current_task() if is_in_event_loop() else None
    return ref(task or threading.current_thread())


class Run:
    """Without a lock it is a replay."""

    def __init__(self, journal: Journal, lock: Lock | None) -> None:
        self.journal = journal
        self.is_replay = lock is None
        self.is_over = False
        self.error: BaseException | None = None
        """What stopped it. Catching that does not let the program go on."""
        self.numbers = count(max(journal.calls, default=0) + 1)
        self.running: dict[Running, None] = {}
        self.failures: deque[tuple[BaseException, int]] = deque(maxlen=_FAILURES_KEPT)
        self.handlings: deque[tuple[BaseException, int]] = deque(maxlen=_FAILURES_KEPT)
        """Exceptions, each with a call that raised it, or that was made while it was handled."""
        self.deferred: deque[NewEvent] = deque()
        """Events from places that cannot wait. They go with the next commit."""
        self.main_calls: list[int] = []
        """The calls under way on the main thread."""
        self.adopted = threading.local()
        self._earlier_threads: set[threading.Thread] | None = None
        self._has_written = False
        self._condition = Condition(journal.stream, remaining=[journal.first.offset], lock=lock)
        self._children: dict[int | None, list[Entry]] = defaultdict(list)
        for entry in journal.calls.values():
            self._children[entry.parent].append(entry)
        self._outcomes: dict[int, Any] = {}
        self._scopes: list[Scope] = []
        self.root = self.scope(None)

    def scope(self, parent: int | None) -> Scope:
        scope = Scope(self.journal, parent, entries := self._children.pop(parent, []))
        self._scopes += [scope] if entries else []
        return scope

    def retry(self, entry: Entry) -> None:
        """This may make calls optional that wait, or that are waited for."""
        self.journal.retry(entry)
        for scope in self._scopes:
            scope.wake_all()

    def check(self) -> None:
        if self.error is not None:
            raise self.error
        if self.is_over:
            raise StateError(
                f"The block of the recording {self.journal.id!r:.200} has ended, so this call "
                "cannot be recorded. Wait for its tasks and threads inside the block."
            )

    def stop(self, error: E) -> E:
        self.error = self.error or error
        for scope in self._scopes:
            scope.stop_ordering()
        return error

    def event(self, type: str, data: Any = None, **meta: Any) -> NewEvent:
        journal = self.journal
        return NewEvent(journal.stream, type, data, meta=attributed(journal.store, **meta))

    def write(self, *events: NewEvent) -> Steps[None]:
        batch: list[NewEvent] = []
        with suppress(IndexError):
            while self.deferred:
                batch.append(self.deferred.popleft())
        self._has_written = True
        try:
            yield from append_if(self.journal.store, [*batch, *events], self._condition)
        except VersionConflictError:
            raise self.stop(self.journal.removed()) from None
        except EventStoreError as error:
            raise self.stop(error) from error.__cause__

    def outcome(self, entry: Entry) -> Steps[dict[str, Any]]:
        """Those of the next calls are read with it, which spares a server's round trips."""
        if (found := self._outcomes.pop(entry.end_offset, None)) is None:
            yield from before_reading(self.journal.store)
            read = {
                it.offset: it.data for it in self.journal.store.events_at([*self._ahead(entry)])
            }
            if (found := read.pop(entry.end_offset, None)) is None:
                raise self.stop(self.journal.removed())
            self._outcomes = read
        return dict(found)

    def _ahead(self, entry: Entry) -> Iterator[int]:
        room = _READ_AHEAD_BYTES
        for later in map(self.journal.calls.get, islice(count(entry.number), _READ_AHEAD)):
            if later and (ended := later.ended) and later.parent == entry.parent and room > 0:
                room -= ended.size_bytes
                yield ended.offset

    @contextmanager
    def entered(self) -> Iterator[None]:
        if threading.current_thread() is threading.main_thread() and not is_in_event_loop():
            self._earlier_threads = set(threading.enumerate())
        outer = place.get()
        place.set(Place(self, self.root, None, None, lane(), time.monotonic()))
        _open[self] = None
        after_fork(self._leave_to_parent)
        try:
            try:
                yield
            finally:
                self.is_over = True
                _open.pop(self, None)
                place.set(outer)
                for call in [*self.running]:
                    call.cancel()
        except BaseException as error:
            if isinstance(error, SystemExit) and error.code in (0, None):
                self._complete()
            elif self.error is None:
                with suppress(EventStoreError):  # the program's error says more
                    self._end(error)
            elif self.error not in causes(error):
                error.add_note(f"The recording had stopped before this: {self.error}")
            raise
        self._complete()

    def _complete(self) -> None:
        if self.error is not None:
            raise self.error
        if missing := self._missing():
            raise missing
        self._end(None)

    def _leave_to_parent(self) -> None:
        self.error = StateError(
            f"The recording {self.journal.id!r:.200} belongs to the process that this one was "
            "forked from. Give this one a recording of its own."
        )

    def _missing(self) -> DivergenceError | None:
        if (entry := self.root.missing()) is None:
            return None
        problem = f"The recording {self.journal.id!r:.200} has {entry}, which the program left out."
        return DivergenceError(problem, entry.number)

    @stepwise
    def _end(self, error: BaseException | None) -> Steps[None]:
        if error is not None and (missing := self._missing()):
            error.add_note(str(missing))
        chain = set() if error is None else set(map(id, causes(error)))
        fatal = [number for failure, number in self.failures if id(failure) in chain]
        unwinding = [number for handled, number in self.handlings if handled is error]
        self.failures.clear()
        self.handlings.clear()
        last = self.journal.last
        if error is None:
            is_news = last.offset != self.journal.completed_at
        else:
            is_news = last.type != ENDED or bool(fatal)
        if not self.is_replay and (self._has_written or is_news):
            described = None if error is None else describe(error)
            meta = {"fatal": described and fatal, "unwinding": unwinding or None}
            yield from self.write(self.event(ENDED, described, **meta))


def find_place() -> Place | None:
    """The context says where a call is made. But Python gives a new thread an empty one.

    As with a session, a block that is the whole program's takes the threads started since, and a
    pool's workers. Any other block cannot know whom a worker works for, and must not pass over that
    in silence.
    """
    if (found := place.get()) is not None or not _open:
        return found
    thread, runs = threading.current_thread(), [*_open]
    is_pooled = getattr(getattr(thread, "_target", None), "__module__", "") == _POOL_MODULE
    for run in reversed(runs):
        earlier = run._earlier_threads
        if earlier is not None and (is_pooled or thread not in earlier):
            after, since = getattr(run.adopted, "last", None) or (None, time.monotonic())
            return Place(run, run.root, None, after, None, since)
    if is_pooled:
        problem = (
            "A recorded function was called in a pool's thread that is in no recording, while one "
            "is open. If it belongs there, use asyncio.to_thread, or submit it through "
            "contextvars.copy_context().run."
        )
        if any(run.is_replay for run in runs):
            raise StateError(problem)
        warnings.warn(problem, RuntimeWarning, stacklevel=3)
    return None


_POOL_MODULE = "concurrent.futures.thread"
