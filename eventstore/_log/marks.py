"""Finding out whether what was read from the log is still true.

Events never change, so only two things can outdate a reading. Events can be removed, which a later
removal event says. Or the log can lose its end: a transaction is abandoned, or a server fails over
to a standby that lacks the last commits. Other events may then take the same offsets, so a reader
remembers the digest of the head, and not its offset alone.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eventstore._format.names import REMOVALS_STREAM, StreamFilter
from eventstore._format.records import digest_of, is_hole, open_hole
from eventstore._log.log import Log
from eventstore._log.tables import records_at
from eventstore.backends import Reader

_REMOVALS = StreamFilter((REMOVALS_STREAM,))


class Mark(NamedTuple):
    """An offset, and the digest of its event."""

    offset: int
    digest: bytes

    @classmethod
    def of_head(cls, log: Log) -> Mark:
        return log.read(lambda txn: cls(head := log.head(), _digest_at(txn, head)))

    @classmethod
    def of_head_after(cls, log: Log, earlier: Mark | None) -> tuple[Mark, bool]:
        """With whether the log still holds an earlier mark."""

        def look(txn: Reader) -> tuple[Mark, bool]:
            head = cls.of_head(log)
            return head, earlier is None or earlier == head or earlier.is_in(log)

        return log.read(look)

    def is_in(self, log: Log) -> bool:
        return log.read(lambda txn: _digest_at(txn, self.offset)) == self.digest


def _digest_at(txn: Reader, offset: int) -> bytes:
    if not offset or not (record := records_at(txn, [offset])[0]):
        return b""
    return open_hole(offset, record).digest if is_hole(record) else digest_of(offset, record)


def to_runs(offsets: Sequence[int]) -> list[int]:
    """Sorted offsets as a removal lists them: pairs of how many to skip, and how many went."""
    runs: list[int] = []
    previous = 0
    for offset in offsets:
        if runs and offset == previous + 1:
            runs[-1] += 1
        else:
            runs += [offset - previous - 1, 1]
        previous = offset
    return runs


def from_runs(runs: Sequence[int]) -> Iterator[range]:
    end = 1
    for skipped, length in zip(runs[::2], runs[1::2], strict=True):
        start, end = end + skipped, end + skipped + length
        yield range(start, end)


def was_any_removed(log: Log, offsets: Sequence[int], since: int) -> bool:
    """Whether a removal after the offset ``since`` took one of these sorted offsets."""
    if log.last_removal() <= since:
        return False
    removals = log.events(_REMOVALS, since, log.head())
    runs = (run for removal in removals for run in from_runs(removal.data["runs"]))
    return any(bisect_left(offsets, run.start) < bisect_left(offsets, run.stop) for run in runs)
