"""Following the log, and the named consumers that remember their place in it."""

from __future__ import annotations

import contextlib
import time
import warnings
from collections.abc import Generator

from eventstore._aio.steps import IN_A_THREAD, ItemSteps, Pause, Steps
from eventstore._errors import (
    CorruptionError,
    EventStoreError,
    LeaseLostError,
    LogRewoundError,
    StoreClosedError,
)
from eventstore._event import Event
from eventstore._format import rows
from eventstore._format.names import StreamFilter, from_bytes, to_bytes
from eventstore._log import tables
from eventstore._log.lock import Lock
from eventstore._log.log import Log
from eventstore._log.marks import Mark
from eventstore._log.watcher import Sleep, Watcher
from eventstore._os.scheduler import TaskGroup
from eventstore.backends import ROWS, Writer

_PAUSE_SECONDS = 0.2  # a consumer that is idle for so long saves its position
_SAVE_EVERY_SECONDS = 1.0  # a save is a commit, so not one for each event
_LEASE_SECONDS = 15.0
_HANDOVER_SECONDS = 0.25  # asyncio closes an abandoned subscription a moment later


def wait(log: Log, watcher: Watcher, after: int, timeout_seconds: float) -> Steps[bool]:
    """Whether the head passed ``after`` in time."""
    watcher.check_may_wait()
    ends = time.monotonic() + timeout_seconds
    while True:
        yield from log.before_reading()
        if log.head() > after:
            return True
        if (left := ends - time.monotonic()) <= 0:
            return False
        yield Sleep(watcher, after, None, left)


def _key(consumer: str) -> bytes:
    return rows.CONSUMER + rows.name_id(consumer)


def consumers(log: Log) -> dict[str, int]:
    found = (value for _, value in tables.scan_prefix(log, rows.CONSUMER))
    return dict(sorted((from_bytes(value[8:]), int.from_bytes(value[:8])) for value in found))


def forget(log: Log, consumer: str) -> None:
    log.write(lambda txn: txn.delete(ROWS, [_key(consumer)]))


class Position:
    """How far a subscriber has got: past every event after which it asked for another."""

    def __init__(self, after: int) -> None:
        self.offset = after

    def take_turn(self, timeout_seconds: float) -> Steps[bool]:
        """Whether it may deliver events by then."""
        yield from ()
        return True

    def has_turn(self) -> bool:
        return True

    def save(self, *, if_due: bool = False) -> None:
        pass

    def close(self) -> None:
        pass


class Consumer(Position):
    """A position that is kept in the store under a name.

    Its follower holds a lock of that name. An exclusive one delivers only while it does. Any other
    delivers regardless, and uses the lock to notice a second follower.
    """

    def __init__(
        self, log: Log, tasks: TaskGroup, name: str, after: int, is_exclusive: bool
    ) -> None:
        super().__init__(after)
        self._log = log
        self._name = name
        self._is_exclusive = is_exclusive
        self._lock = Lock(log, tasks, f"the consumer {name!r}", 0, _LEASE_SECONDS)
        self._has_begun = False
        self.offset = self._save(is_fenced=False)

    @property
    def is_unsaved(self) -> bool:
        return self.offset > self._saved

    def take_turn(self, timeout_seconds: float) -> Steps[bool]:
        if self._is_exclusive:
            if not (yield from self._lock._acquire(timeout_seconds)):
                return False
            yield IN_A_THREAD
            self.offset = self._save(is_fenced=False)  # where the last holder stopped
        elif not (yield from self._lock._acquire(0)):
            is_here = self._lock._is_held_in_this_process()
            if not (is_here and (yield from self._lock._acquire(_HANDOVER_SECONDS))):
                warnings.warn(
                    f"The consumer {self._name!r:.200} has another live follower, and each gets "
                    "every event. Pass exclusive=True to make all but one wait as standbys.",
                    RuntimeWarning,
                    stacklevel=4,
                )
        self._has_begun = True
        return True

    def has_turn(self) -> bool:
        return self._lock._is_still_held() if self._is_exclusive else self._has_begun

    def _save(self, is_fenced: bool) -> int:
        def move_forward(txn: Writer) -> int:
            if is_fenced:
                self._lock.check()
            stored = tables.get_row(txn, _key(self._name))
            offset = max(self.offset, int.from_bytes((stored or b"")[:8]))
            if stored != (value := offset.to_bytes(8) + to_bytes(self._name)):
                tables.put_rows(txn, [(_key(self._name), value)])
            return offset

        self._saved: int = self._log.write(move_forward)
        self._saved_at = time.monotonic()
        return self._saved

    def save(self, *, if_due: bool = False) -> None:
        is_due = not if_due or time.monotonic() - self._saved_at >= _SAVE_EVERY_SECONDS
        if self.is_unsaved and is_due:
            try:
                self._save(is_fenced=self._is_exclusive)
            except LeaseLostError:
                self._lock._release()
                self.offset = self._saved

    def close(self) -> None:
        with contextlib.suppress(EventStoreError):  # a lost position only repeats some events
            self.save()
        self._lock._release()


class Subscription:
    def __init__(
        self,
        log: Log,
        watcher: Watcher,
        wanted: StreamFilter,
        position: Position,
        timeout_seconds: float,
        with_data: bool,
    ) -> None:
        self._log = log
        self._watcher = watcher
        self._wanted = wanted
        self._position = position
        self._timeout_seconds = timeout_seconds
        self._with_data = with_data
        self._seen: Mark | None = None
        self._idle_since = 0.0

    def follow(self) -> ItemSteps[Event]:
        position, self._idle_since = self._position, time.monotonic()
        try:
            while True:
                yield IN_A_THREAD
                if not position.has_turn():
                    if not (yield from position.take_turn(self._time_left())):
                        return
                    self._idle_since = time.monotonic()
                elif (yield from self._catch_up()):
                    if self._time_left() <= 0:
                        break
                    yield from self._sleep()
        except StoreClosedError:
            pass
        except LogRewoundError:
            position.offset = 0  # it is an offset of the lost log, and must not be saved
            raise
        finally:
            position.close()

    def _time_left(self) -> float:
        return self._idle_since + self._timeout_seconds - time.monotonic()

    def _catch_up(self) -> Generator[Pause | Event, None, bool]:
        """False if the turn has passed to another follower."""
        position, head = self._position, self._check_log()
        try:
            for event in self._log.events(
                self._wanted, position.offset, head, with_data=self._with_data
            ):
                if not position.has_turn():
                    return False
                yield event
                yield IN_A_THREAD
                position.offset, self._idle_since = event.offset, time.monotonic()
                position.save(if_due=True)
        except CorruptionError:
            self._check_log()
            raise
        if not position.has_turn():
            return False
        position.offset = max(position.offset, head)
        position.save(if_due=True)
        return True

    def _check_log(self) -> int:
        """The head, if the log still holds all that it did at the last look."""
        head, is_same_log = Mark.of_head_after(self._log, self._seen)
        if self._seen is not None and not is_same_log:
            raise LogRewoundError(
                f"The log no longer has the events that this subscriber saw up to offset "
                f"{self._seen.offset}, and others may take their offsets. A failover or a restore "
                "from a backup has lost them. Subscribe again from a point before the loss."
            )
        self._seen = head
        return head.offset

    def _sleep(self) -> Steps[None]:
        position, seen, left = self._position, self._seen, self._time_left()
        assert seen is not None
        if not isinstance(position, Consumer):
            yield Sleep(self._watcher, seen, self._wanted, left)
            return
        # A consumer's position moves past all events, or it would seem to lag and hold up pruning.
        yield Sleep(
            self._watcher, seen, None, min(left, _PAUSE_SECONDS if position.is_unsaved else left)
        )
        yield IN_A_THREAD
        if position.is_unsaved and self._check_log() == seen.offset:
            position.save()
