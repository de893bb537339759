"""Deleting, stream by stream, the pieces that only removed events used.

There are no reference counts. The pieces that a stream's remaining events reach are marked, and the
others deleted. Most of the marking needs no lock. Under the lock, the newest events are marked, and
only then are the stream's pieces listed. So all its orphans go in one commit, which matters: a
writer who finds a node takes it that the node's children are there too.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial
from itertools import chain

from eventstore._audit import walk
from eventstore._errors import EventStoreError
from eventstore._format import rows
from eventstore._log import streams, tables
from eventstore._log.log import Log
from eventstore._log.marks import Mark
from eventstore._os.process import after_fork, at_exit
from eventstore._os.scheduler import TaskGroup
from eventstore.backends import PIECES, Reader, Writer

_STREAMS_PER_COMMIT = 64
_SWEEP_SECONDS = 60.0
_SWEEP_BYTES = 8 * 1024 * 1024
_BYTES_PER_MARK = 1024  # so that the bytes written between two sweeps pay for the second


def unmarked(
    log: Log, stream_ids: Iterable[bytes], marks: Collection[bytes], txn: Reader
) -> list[bytes]:
    ranges = [(id, rows.past(id)) for id in stream_ids]
    return [key for key in log.backend.keys_within(txn, PIECES, ranges) if key not in marks]


def sweep_streams(log: Log, stream_ids: Iterable[bytes]) -> int:
    """Returns how many pieces are left in them."""
    pages = tables.batches(stream_ids, _STREAMS_PER_COMMIT, _STREAMS_PER_COMMIT)
    return sum(_sweep(log, page) for page in pages)


def _sweep(log: Log, stream_ids: list[bytes]) -> int:
    marks: set[bytes] = set()
    orphans = partial(unmarked, log, stream_ids, marks)

    def mark_events(offsets: list[int], txn: Reader) -> None:
        roots = walk.roots(walk.bodies_at(txn, offsets))
        deque(walk.descend(txn, roots, marks, leaves=False), maxlen=0)

    def mark(after: int, until: int) -> None:
        each = streams.offsets_by_id(log, stream_ids, after, until)
        for page in tables.batches(chain.from_iterable(each), log.first_page):
            log.read(partial(mark_events, page))

    def delete(txn: Writer) -> None:
        if head.is_in(log):
            mark(head.offset, streams.END)
            txn.delete(PIECES, orphans(txn))

    head = Mark.of_head(log)
    mark(0, head.offset)
    if log.read(orphans):
        log.write(delete)
    return len(marks)


class OrphanSweeper:
    """Sweeps in the background, so that the space of what was removed is used again.

    It does so a while after a removal, or sooner if much has been written, and when the store
    closes or the process exits. What a killed process leaves goes with the stream's next sweep.
    """

    def __init__(self, log: Log, tasks: TaskGroup) -> None:
        self._log = log
        self._streams: set[bytes] = set()
        self._due_at_bytes = _SWEEP_BYTES
        self._task = tasks.add(self._sweep, _SWEEP_SECONDS)
        tasks.at_close.add(self._sweep_before_leaving)
        after_fork(self._forget)

    def _forget(self) -> None:
        self._streams = set()

    def note(self, stream_ids: Collection[bytes]) -> None:
        """These have lost events that had pieces."""
        if stream_ids:
            self._log.backend.after_commit(partial(self._schedule, stream_ids))

    def _schedule(self, stream_ids: Collection[bytes]) -> None:
        self._streams.update(stream_ids)
        at_exit(self._sweep_before_leaving)
        if self._log.meter.piece_bytes >= self._due_at_bytes:
            self._task.run_now()
        self._task.repeat()

    def _sweep_before_leaving(self) -> None:
        with suppress(EventStoreError):
            self._sweep()

    def _sweep(self) -> None:
        written_bytes = self._log.meter.piece_bytes
        stream_ids = [self._streams.pop() for _ in range(len(self._streams))]
        pieces = sweep_streams(self._log, stream_ids)
        self._due_at_bytes = written_bytes + max(_SWEEP_BYTES, pieces * _BYTES_PER_MARK)
