"""The server's time, for a writer that stamps its events before it has asked.

A time names an offset, so an event must not be stamped earlier than any ``now`` that was read
before its append began, nor later than any that is read after it has returned. The server read its
clock after our request was sent. Counting on from that sending therefore gives a time that the
server has not passed yet, which meets the first need. The server meets the second, by not
committing until its clock has got there. That is seldom a wait, as the commit takes time to arrive.
"""

from __future__ import annotations

import time
from datetime import datetime, timedelta

_DRIFT = 1e-4  # how much faster than ours the server's clock may run
_TRUSTED_SECONDS = 100


class Clock:
    def __init__(self) -> None:
        self._sample: tuple[float, datetime] | None = None

    def note(self, sent_at: float, server_time: datetime) -> None:
        """Of two samples, the one whose request was quicker says more."""
        if (known := self._at(sent_at)) is None or server_time < known:
            self._sample = sent_at, server_time

    def latest_possible(self) -> datetime | None:
        return self._at(time.monotonic())

    def _at(self, moment: float) -> datetime | None:
        if self._sample is None or (seconds := moment - self._sample[0]) > _TRUSTED_SECONDS:
            return None
        return self._sample[1] + timedelta(seconds=seconds * (1 + _DRIFT))
