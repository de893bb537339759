"""Finding the pieces that events still reach, and deleting the others in place.

Marks take memory, so when there are too many, a pass gives up on the later half of its streams and
leaves them to another.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from functools import partial

from eventstore._audit import walk
from eventstore._audit.walk import Progress
from eventstore._copying.orphans import unmarked
from eventstore._format import rows
from eventstore._format.rows import STREAM_ID_BYTES
from eventstore._log import tables
from eventstore._log.log import Log
from eventstore.backends import PIECES, Item, Reader, Writer

_MAX_MARKS = 500_000


class Marks:
    """The pieces with ``low <= key < high`` that the events up to ``head`` reach."""

    def __init__(self, log: Log, low: bytes) -> None:
        self._log = log
        self._limit = _MAX_MARKS
        self.low, self.high = low, rows.PAST_ALL_KEYS
        self.head = 0
        self.keys: set[bytes] = set()

    def extend(self, until: int, progress: Progress = walk.no_progress, *, narrow: bool) -> None:
        for span in walk.spans(self.head, until, progress):
            self._log.read(partial(self._mark, span))
            self.head = span[-1]
            if narrow and len(self.keys) > self._limit:
                self._narrow()

    def _mark(self, span: range, txn: Reader) -> None:
        roots = walk.roots(walk.bodies_at(txn, span))
        ours = {key for key in roots if self.low <= key < self.high}
        deque(walk.descend(txn, ours, self.keys, leaves=False), maxlen=0)

    def _narrow(self) -> None:
        ids = sorted({key[:STREAM_ID_BYTES] for key in self.keys})
        if len(ids) > 1:
            self.high = ids[len(ids) // 2]
            self.keys = {key for key in self.keys if key < self.high}
        self._limit = max(_MAX_MARKS, 2 * len(self.keys))  # one stream alone may have more

    def pages(self) -> Iterator[list[Item]]:
        """All pieces in the range, marked or not."""
        return (page.items for page in walk.pages(self._log, PIECES, self.low, self.high))


def passes(log: Log, until: int, progress: Progress) -> Iterator[Marks]:
    """Marks for consecutive ranges that cover the table."""
    low = rows.FIRST_KEY
    if log.read(lambda txn: txn.last_of(PIECES, [(low, rows.PAST_ALL_KEYS)])) == [None]:
        return
    while low < rows.PAST_ALL_KEYS:
        marks = Marks(log, low)
        marks.extend(until, progress, narrow=True)
        yield marks
        low = marks.high


def pieces(log: Log, until: int, progress: Progress, *, reached: bool) -> Iterator[list[Item]]:
    """In order of key, the pieces that the events up to ``until`` reach, or else the others."""
    for marks in passes(log, until, progress):
        for page in marks.pages():
            yield [item for item in page if (item[0] in marks.keys) is reached]


def sweep(log: Log, progress: Progress) -> None:
    """Delete what no event reaches. A stream's go together, as ``orphans`` explains."""

    def delete(marks: Marks, doomed: list[bytes], txn: Writer) -> None:
        marks.extend(log.head(), narrow=False)  # a writer may have used one again
        stream_ids = {key[:STREAM_ID_BYTES] for key in doomed}
        txn.delete(PIECES, unmarked(log, stream_ids, marks.keys, txn))

    def flush(marks: Marks, doomed: list[bytes]) -> None:
        marks.extend(log.head(), narrow=False)
        log.write(partial(delete, marks, doomed))

    for marks in passes(log, log.head(), progress):
        doomed: list[bytes] = []
        for key in (key for page in marks.pages() for key, _ in page if key not in marks.keys):
            if len(doomed) >= tables.BULK_PAGE and not key.startswith(doomed[-1][:STREAM_ID_BYTES]):
                flush(marks, doomed)
                doomed = []
            doomed.append(key)
        if doomed:
            flush(marks, doomed)
