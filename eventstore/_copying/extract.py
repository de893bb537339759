"""Writing an extract: some events, and of every other offset only its digest and time.

The digests are all that the chain needs, and their salts stay behind, so they confirm no guess.
An offset that was left out looks the same whether it held an event or a hole. Of what describes
the log as a whole, such as consumers, checkpoints and removals, nothing is written.

The chosen events are read in one transaction, so that they and their streams' gaps are of one
moment. The long walk through all offsets needs none: no removal changes a digest or a time.
"""

from __future__ import annotations

import heapq
import io
from array import array
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import groupby, takewhile
from typing import IO

from eventstore._audit import walk
from eventstore._audit.walk import Progress
from eventstore._copying import lines
from eventstore._copying.destination import as_log
from eventstore._copying.export import Export, event_line, export, gap_lines, writing
from eventstore._errors import CorruptionError, InvalidInputError
from eventstore._format.names import CHECKPOINTS_STREAM
from eventstore._format.records import (
    FIRST_HASH,
    Hole,
    chain,
    digest_of,
    is_hole,
    open_hole,
    open_record,
)
from eventstore._log import streams
from eventstore._log.log import Log
from eventstore._log.tables import batches, records_at
from eventstore._removal.explanations import extracted_at
from eventstore._removal.holes import check_offsets
from eventstore.backends import Reader


def export_or_extract(
    log: Log,
    file: IO[bytes],
    names: Collection[str] | None,
    offsets: Iterable[int] | None,
    until: int | None,
    progress: Progress,
) -> Export:
    if offsets is not None and not isinstance(offsets, Iterable):
        raise InvalidInputError(f"offsets must be a list of offsets, not {offsets!r:.50}.")
    if names is None and offsets is None:
        if until is None or (head := extracted_at(log)) is None or until > head:
            return export(log, file, until, progress)
        names = list(streams.names(log))  # it would end before the event that marks an extract
    return _extract(
        log, file, {*(names or ())}, [] if offsets is None else [*offsets], until, progress
    )


def _extract(
    log: Log,
    file: IO[bytes],
    names: Collection[str],
    offsets: list[int],
    until: int | None,
    progress: Progress,
) -> Export:
    import tempfile

    log = as_log(log.backend)  # which knows no event types, and so keeps data plain
    check_offsets(log, offsets)
    is_plain = log.backend.key is None  # or no temporary file may hold its events
    with (
        writing(),
        tempfile.TemporaryFile(prefix="eventstore-") if is_plain else io.BytesIO() as spool,
    ):
        chosen = log.read(partial(_Chosen, log, names, offsets, until, spool))
        lines.write(file, chosen.lines(progress))
        return chosen.report


class _Chosen:
    """The lines of the chosen events wait in ``spool``, for their turn among the digests."""

    def __init__(
        self,
        log: Log,
        names: Collection[str],
        offsets: list[int],
        until: int | None,
        spool: IO[bytes],
        txn: Reader,
    ) -> None:
        self._log = log
        self._spool = spool
        head = log.head() if until is None else until
        self.report = Export(head, is_extract=True)
        self._gaps = [gap for name in sorted(names) for gap in gap_lines(log, name, head)]
        self._offsets = array("q")
        spool.seek(0)  # this may be a second attempt
        each = [streams.offsets(log, name, until=head) for name in names]
        wanted = takewhile(head.__ge__, heapq.merge(sorted(offsets), *each))
        for page in batches(offset for offset, _ in groupby(wanted)):
            for offset, record in zip(page, records_at(txn, page), strict=True):
                if is_hole(record):
                    self.report.late_holes += 1
                    continue
                line = event_line(log, offset, record)
                if line.stream == CHECKPOINTS_STREAM and CHECKPOINTS_STREAM not in names:
                    raise InvalidInputError(
                        f"Offset {offset} is of {CHECKPOINTS_STREAM}, whose events make sense only "
                        "together. Leave it out, or name that stream."
                    )
                spool.write(lines.encode(line))
                self._offsets.append(offset)
        self.report.events = len(self._offsets)
        self.report.omitted = head - len(self._offsets)

    def lines(self, progress: Progress) -> Iterator[bytes]:
        yield lines.encode(lines.Header(lines.FORMAT, lines.EXTRACT_VERSION, self.report.head))
        self._spool.seek(0)
        coming = iter(self._offsets)
        chosen = next(coming, 0)
        for span, holes in _as_holes(self._log, self.report.head, progress):
            start = span.start
            while start < span.stop:
                stop = chosen if chosen in span else span.stop
                if run := holes[start - span.start : stop - span.start]:
                    yield lines.encode(lines.Omitted.of(start, run))
                if stop < span.stop:
                    yield self._spool.readline()
                    chosen = next(coming, 0)
                start = stop + 1
        yield from map(lines.encode, self._gaps)


def _as_holes(log: Log, head: int, progress: Progress) -> Iterator[tuple[range, list[Hole]]]:
    """Every offset's digest and time. An extract of a broken chain would prove nothing."""
    last_hash = FIRST_HASH
    for span in walk.spans(0, head, progress):
        holes = []
        for offset, record in zip(span, log.read(partial(records_at, offsets=span)), strict=True):
            if is_hole(record):
                hole, own_hash = open_hole(offset, record), None
            else:
                body, own_hash = open_record(offset, record)
                hole = Hole(digest_of(offset, record), body.time)
            last_hash = chain(last_hash, hole.digest)
            if own_hash not in (None, last_hash):
                raise CorruptionError(f"the chain breaks just before offset {offset}")
            holes.append(hole)
        yield span, holes
