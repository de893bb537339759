"""Following the log, and the named consumers that remember their place in it."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

from eventstore._aio import check_not_cancelled
from eventstore._errors import EventStoreError, StoreClosedError
from eventstore._event import Event
from eventstore._format import rows
from eventstore._format.names import StreamFilter, from_bytes, to_bytes
from eventstore._log import tables
from eventstore._log.log import Log
from eventstore.backends import ROWS, Writer

_WAIT_SLICE_SECONDS = 0.2  # how soon a wait notices a close or a cancellation
_PAUSE_SECONDS = 0.2  # a consumer that is idle for so long saves its position
_SAVE_EVERY_SECONDS = 1.0  # a save is a commit, so not one for each event


def wait(log: Log, after: int, timeout_seconds: float) -> bool:
    """Whether the head passed ``after`` in time."""
    if log.backend.in_transaction:
        raise EventStoreError(
            "Nothing can be waited for inside atomically(), which holds the lock."
        )
    started = time.monotonic()
    while True:
        check_not_cancelled()
        if log.head() > after:
            return True
        if (left := started + timeout_seconds - time.monotonic()) <= 0:
            return False
        log.backend.wait(after, min(left, _WAIT_SLICE_SECONDS))


def _key(consumer: str) -> bytes:
    return rows.CONSUMER + rows.name_id(consumer)


def consumers(log: Log) -> dict[str, int]:
    found = (value for _, value in tables.scan_prefix(log, rows.CONSUMER))
    return dict(sorted((from_bytes(value[8:]), int.from_bytes(value[:8])) for value in found))


def forget(log: Log, consumer: str) -> None:
    log.write(lambda txn: txn.delete(ROWS, [_key(consumer)]))


class Position:
    """How far a subscriber has got: past every event after which it asked for another."""

    def __init__(self, log: Log, after: int, consumer: str | None) -> None:
        self._log = log
        self._consumer = consumer
        self.offset = after
        self._saved = -1
        self._saved_at = time.monotonic()
        if consumer is not None:
            self.offset = self._save(consumer)

    def _save(self, consumer: str) -> int:
        def move_forward(txn: Writer) -> int:
            stored = tables.get_row(txn, _key(consumer))
            offset = max(self.offset, int.from_bytes((stored or b"")[:8]))
            if stored != (value := offset.to_bytes(8) + to_bytes(consumer)):
                tables.put_rows(txn, [(_key(consumer), value)])
            return offset

        self._saved, self._saved_at = self._log.write(move_forward), time.monotonic()
        return self._saved

    def save(self, *, if_due: bool = False) -> None:
        if self._consumer is None or self.offset <= self._saved:
            return
        if not if_due or time.monotonic() - self._saved_at >= _SAVE_EVERY_SECONDS:
            self._save(self._consumer)


def follow(
    log: Log,
    wanted: StreamFilter,
    position: Position,
    timeout_seconds: float,
    with_data: bool,
) -> Iterator[Event]:
    try:
        idle_since = time.monotonic()
        while True:
            head = log.head()
            for event in log.events(wanted, position.offset, head, with_data=with_data):
                yield event
                position.offset = event.offset
                position.save(if_due=True)
                idle_since = time.monotonic()
            position.offset = max(position.offset, head)
            position.save(if_due=True)
            if (left := idle_since + timeout_seconds - time.monotonic()) <= 0:
                break
            if not wait(log, position.offset, min(left, _PAUSE_SECONDS)):
                position.save()
    except StoreClosedError:
        pass
    finally:
        with contextlib.suppress(EventStoreError):  # a lost position only repeats some events
            position.save()
