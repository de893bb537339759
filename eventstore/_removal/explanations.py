"""The events that explain holes: writing one, and what they say of each offset."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from eventstore._errors import CorruptionError
from eventstore._event import Event, NewEvent
from eventstore._format.names import REMOVALS_STREAM, StreamFilter
from eventstore._log.log import Log
from eventstore._log.marks import from_runs, to_runs

ERASED, PRUNED = "$Erased", "$Pruned"
UNLISTED, AS_PRUNED, AS_ERASED = range(3)
_WINDOW = 1 << 23


def explanation(type: str, offsets: Iterable[int], reason: str, **more: object) -> NewEvent:
    data = {"reason": reason, "runs": to_runs(sorted(offsets)), **more}
    return NewEvent(REMOVALS_STREAM, type, data)


def removals(log: Log, after: int, until: int) -> Iterator[tuple[Event, list[range]]]:
    """The removal events in a range, each with the offsets that it lists."""
    for event in log.events(StreamFilter((REMOVALS_STREAM,)), after, until):
        yield event, listed(event)


def listed(event: Event) -> list[range]:
    try:
        runs = list(from_runs(event.data["runs"]))
        if event.type in (ERASED, PRUNED) and all(
            0 < r.start < r.stop <= event.offset for r in runs
        ):
            return runs
    except (LookupError, TypeError, ValueError):
        pass
    raise CorruptionError(f"the removal at offset {event.offset} lists no offsets before it")


def erased(log: Log, after: int, until: int) -> Iterator[range]:
    for event, runs in removals(log, after, until):
        if event.type == ERASED:
            yield from runs


class Explanations:
    """For a walk in order of offset. It holds a byte for each offset of a window."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._start = self._read_until = 0
        self._window = bytearray()
        self.failure: CorruptionError | None = None
        """Set once a removal could not be read; an unlisted hole then proves nothing."""

    def of(self, span: range, until: int) -> bytearray:
        """For each offset, how the removals up to ``until`` list it."""
        if span.stop > self._start + len(self._window):
            self._start = self._read_until = span.start
            self._window = bytearray(max(len(span), min(_WINDOW, until + 1 - span.start)))
        try:
            for event, runs in removals(self._log, self._read_until, until):
                self._paint(runs, AS_ERASED if event.type == ERASED else AS_PRUNED)
        except CorruptionError as error:
            self.failure = error
        self._read_until = max(self._read_until, until)
        return self._window[span.start - self._start : span.stop - self._start]

    def _paint(self, runs: list[range], how: int) -> None:
        for run in runs:
            low = max(run.start - self._start, 0)
            high = min(run.stop - self._start, len(self._window))
            if low < high:
                self._window[low:high] = bytes([how]) * (high - low)
