"""One thread for each store that watches the log, and wakes those whose events have come.

Were each sleeper to look for itself, ten thousand of them would read the log at every commit. The
watcher reads each new event's header once, and finds by its stream whom it concerns. Waking someone
needlessly is allowed, since a sleeper reads the log afterwards. Missing someone is not: so a
newcomer is first compared with what the watcher has seen since the newcomer last looked.
"""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from itertools import takewhile

from eventstore._aio.steps import Pause
from eventstore._aio.workers import TaskWakeup, ThreadWakeup, Wakeup, wake_all
from eventstore._errors import EventStoreError
from eventstore._event import Event
from eventstore._format.names import REMOVALS_STREAM, StreamFilter
from eventstore._log.log import Log
from eventstore._log.marks import Mark, from_runs
from eventstore._log.tables import batches
from eventstore._os.process import after_fork
from eventstore._os.threads import start_thread

_SLICE_SECONDS = 0.2  # how soon a close is noticed
_IDLE_SECONDS = 1.0
_RECENT_EVENTS = 1024
_EVERYTHING = StreamFilter(prefixes=("",))


class Sleep(Pause):
    """Until a wanted event may follow an offset, or the event at ``unless_removed`` goes."""

    wakeup: Wakeup

    def __init__(
        self,
        watcher: Watcher,
        after: Mark | int,
        wanted: StreamFilter | None,
        seconds: float,
        unless_removed: int = 0,
    ) -> None:
        watcher.check_may_wait()
        self._watcher = watcher
        self._seconds = seconds
        self.mark = after if isinstance(after, Mark) else None
        self.after = after.offset if isinstance(after, Mark) else after
        self.wanted = None if wanted == _EVERYTHING else wanted
        self.unless_removed = unless_removed

    def _block(self) -> None:
        self.wakeup = wakeup = ThreadWakeup()
        try:
            if self._watcher.add(self):
                wakeup.sleep(self._seconds)
        finally:
            self._watcher.discard(self)

    async def _suspend(self) -> None:
        self.wakeup = wakeup = TaskWakeup()
        try:
            if self._watcher.add(self):
                await wakeup.sleep(None if self._seconds == math.inf else self._seconds)
        finally:
            self._watcher.discard(self)

    def topics(self) -> list[Hashable]:
        """What it is listed under: streams, prefixes in tuples, an offset, or ``None``."""
        if self.wanted is None:
            return [None]
        offsets = [self.unless_removed] if self.unless_removed else []
        return [*self.wanted.streams, *((prefix,) for prefix in self.wanted.prefixes), *offsets]

    def is_ended_by(self, offset: int, stream: str, type: str) -> bool:
        return offset > self.after and (self.wanted is None or self.wanted.has(stream, type))


class Watcher:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._sleepers: dict[Hashable, set[Sleep]] = {}
        self._prefix_lengths: set[int] = set()
        self._position: int | None = None  # None while there is no thread
        self._recent: deque[tuple[int, str, str]] = deque(maxlen=_RECENT_EVENTS)
        """The offset, stream and type of the events just before the position."""

    def check_may_wait(self) -> None:
        if self._log.backend.in_transaction:
            raise EventStoreError(
                "Nothing can be waited for inside atomically(), which holds the lock."
            )

    def add(self, sleep: Sleep) -> bool:
        """Whether it has to sleep."""
        with self._lock:
            if self._position is None:
                start_thread("watcher", lambda: self._watch(sleep.mark))
                self._position = sleep.after
            elif sleep.after < self._position and self._may_have_missed(sleep):
                return False
            for topic in sleep.topics():
                self._sleepers.setdefault(topic, set()).add(sleep)
                if isinstance(topic, tuple):
                    self._prefix_lengths.add(len(topic[0]))
        return True

    def _may_have_missed(self, sleep: Sleep) -> bool:
        if not self._recent or self._recent[0][0] > sleep.after + 1:
            return True
        since = takewhile(lambda event: event[0] > sleep.after, reversed(self._recent))
        return any(
            sleep.is_ended_by(*event) or (sleep.unless_removed and event[1] == REMOVALS_STREAM)
            for event in since
        )

    def discard(self, sleep: Sleep) -> None:
        with self._lock:
            for topic in sleep.topics():
                if (listed := self._sleepers.get(topic)) is not None:
                    listed.discard(sleep)
                    if not listed:
                        del self._sleepers[topic]

    def _wake(self, sleepers: Iterable[Sleep]) -> None:
        """The caller holds the lock."""
        sleepers = set(sleepers)
        for sleep in sleepers:
            self.discard(sleep)
        wake_all([sleep.wakeup for sleep in sleepers])

    def _everyone(self) -> Iterator[Sleep]:
        return (sleep for listed in self._sleepers.values() for sleep in listed)

    def _watch(self, mark: Mark | None) -> None:
        needed_at = time.monotonic()
        try:
            while True:
                mark = self._look(mark)
                with self._lock:
                    if self._sleepers:
                        needed_at = time.monotonic()
                    elif time.monotonic() - needed_at > _IDLE_SECONDS:
                        return self._end()
                self._log.backend.wait(mark.offset, _SLICE_SECONDS)
        except BaseException:  # each sleeper now meets the error for itself
            with self._lock:
                self._end()

    def _end(self) -> None:
        self._wake(self._everyone())
        self._position = None
        self._recent.clear()
        self._prefix_lengths.clear()

    def _look(self, mark: Mark | None) -> Mark:
        head, is_same_log = Mark.of_head_after(self._log, mark)
        with self._lock:
            position = self._position or 0
            if not is_same_log:
                self._wake(self._everyone())
            self._wake(it for it in self._sleepers.get(None, ()) if it.after < head.offset)
            if head.offset < position or len(self._sleepers) == (None in self._sleepers):
                self._position = head.offset
                self._recent.clear()
                return head
        events = self._log.events(_EVERYTHING, position, head.offset, with_data=False)
        for page in batches(events):
            removed = self._removed_by(page)
            with self._lock:
                self._recent.extend((event.offset, event.stream, event.type) for event in page)
                self._position = page[-1].offset
                self._wake([*self._concerned_by(page), *self._whose_events_went(removed)])
        return head

    def _concerned_by(self, events: list[Event]) -> Iterator[Sleep]:
        for event in events:
            prefixes = [(event.stream[:length],) for length in self._prefix_lengths]
            for topic in (None, event.stream, *prefixes):
                for sleep in self._sleepers.get(topic, ()):
                    if sleep.is_ended_by(event.offset, event.stream, event.type):
                        yield sleep

    def _removed_by(self, events: list[Event]) -> list[range]:
        offsets = [event.offset for event in events if event.stream == REMOVALS_STREAM]
        removals = self._log.at_offsets(offsets, with_data=True)
        return [run for removal in removals for run in from_runs(removal.data["runs"])]

    def _whose_events_went(self, runs: list[range]) -> Iterator[Sleep]:
        for run in runs:
            few: Iterable[Hashable] = run if len(run) < len(self._sleepers) else self._sleepers
            for topic in few:
                if isinstance(topic, int) and topic in run:
                    yield from self._sleepers.get(topic, ())
