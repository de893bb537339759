"""Sleeping until a stream changes, a lease runs out or the caller's time is up."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from datetime import datetime

from eventstore import Duration, EventStoreError, Store
from eventstore.toolkit import Steps, next_event, to_seconds

_LONGEST_SLEEP_SECONDS = 60.0  # the store's clock may jump past a deadline meanwhile


class WaitTimeoutError(EventStoreError, TimeoutError):
    """What was waited for did not happen in time."""


class Wait:
    """One caller's ``timeout``, spent over as many sleeps as it takes."""

    def __init__(self, store: Store, timeout: Duration | None) -> None:
        self._store = store
        seconds = math.inf if timeout is None else to_seconds(timeout, "timeout")
        self._ends = time.monotonic() + seconds

    def sleep(
        self,
        after: int,
        deadline: datetime | None,
        *,
        streams: Iterable[str] = (),
        prefixes: Iterable[str] = (),
        types: Iterable[str] | None = None,
        unless_removed: int = 0,
    ) -> Steps[bool]:
        """Sleep until an event after an offset, or the deadline. False if no time was left."""
        if (left := self._ends - time.monotonic()) <= 0:
            return False
        if deadline is not None:
            to_deadline = (deadline - self._store.now()).total_seconds()
            left = min(left, max(to_deadline, 0), _LONGEST_SLEEP_SECONDS)
        yield next_event(
            self._store,
            after,
            left,
            streams=streams,
            prefixes=prefixes,
            types=types,
            unless_removed=unless_removed,
        )
        return True
