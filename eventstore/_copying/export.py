"""Writing a log as JSON Lines.

A line cannot be taken back when its event is removed a moment later, so the lines are written from
a private copy. A damaged log cannot be copied, and is read where it is.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, pairwise
from typing import IO, TypeVar

import msgspec

from eventstore._audit import walk
from eventstore._audit.walk import Progress
from eventstore._copying import lines
from eventstore._copying.copy import Copy
from eventstore._copying.destination import as_log
from eventstore._copying.tagged import tag
from eventstore._errors import CorruptionError, StorageError
from eventstore._format import rows
from eventstore._format.records import is_hole, open_hole, open_record
from eventstore._log import streams
from eventstore._log.log import Log
from eventstore._log.subscribe import consumers
from eventstore._log.tables import WHOLE_LOG, records_at
from eventstore._removal.explanations import AS_PRUNED, EXTRACT_STREAM, UNLISTED, Explanations
from eventstore.backends import LOG, open_backend, temporary_place

T = TypeVar("T")

_MAX_LISTED_LOSSES = 1000


class Export(msgspec.Struct):
    """What an export holds."""

    head: int
    events: int = 0
    holes: int = 0
    late_holes: int = 0
    """Of the holes, those that were made after ``head``: events of that time that are gone."""
    lost_count: int = 0
    lost: list[tuple[int | None, str]] = []
    """The first thousand things that could not be read: the offset, if it has one, and why."""
    is_extract: bool = False
    """Whether it is of some events only, or of a store that was made of such an export."""
    omitted: int = 0
    """The offsets of which an extract has only the digest and the time."""

    def _lose(self, offset: int | None, problem: str) -> None:
        self.lost_count += 1
        if len(self.lost) < _MAX_LISTED_LOSSES:
            self.lost.append((offset, problem))


def export(log: Log, file: IO[bytes], until: int | None, progress: Progress) -> Export:
    import tempfile

    with writing(), contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="eventstore-"))
        location, key = temporary_place(folder, is_encrypted=log.backend.key is not None)
        stack.callback((backend := open_backend(location, readonly=False, key=key)).close)
        source, damage = as_log(backend), None
        try:
            log.backend.check_integrity(thorough=True)
            Copy(log, source).run(walk.stage(progress, 0, 2))
        except CorruptionError as error:
            damage = error.problem
            source = as_log(log.backend)  # which knows no event types, and so keeps data plain
        exporter = _Exporter(source, until)
        lines.write(file, map(lines.encode, exporter.run(walk.stage(progress, 1, 2))))
        if damage is not None and not exporter.report.lost:
            exporter.report._lose(None, damage)  # it may hide what nothing else would miss
        return exporter.report


@contextlib.contextmanager
def writing() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise StorageError(f"Cannot write the export: {error}. Check the free space.") from error


def _head_of(log: Log) -> int:
    """If the last record is damaged, the offset after that of the one before it."""
    try:
        return log.head()
    except CorruptionError:
        last_two = log.read(lambda txn: txn.scan(LOG, *WHOLE_LOG, 2, True))
        if len(last_two) < 2:
            return 1
        key, record = last_two[1]
        offset = int.from_bytes(key)
        (open_hole if is_hole(record) else open_record)(offset, record)
        return offset + 1


class _Exporter:
    def __init__(self, log: Log, until: int | None) -> None:
        self._log = log
        self._head = _head_of(log)
        self.report = Export(self._head if until is None else until)

    def run(self, progress: Progress) -> Iterator[lines.Header | lines.Line]:
        log, until = self._log, self.report.head
        yield lines.Header(lines.FORMAT, lines.VERSION, until)
        ever, so_far = Explanations(log), Explanations(log)
        for span in walk.spans(0, until, progress):
            hows = zip(ever.of(span, self._head), so_far.of(span, until), strict=True)
            for offset, record, (how, by_then) in zip(span, self._records(span), hows, strict=True):
                try:
                    if is_hole(record):
                        yield self._hole(offset, record, how, by_then != UNLISTED)
                    else:
                        yield (line := event_line(log, offset, record))
                        self.report.is_extract |= line.stream == EXTRACT_STREAM
                        self.report.events += 1
                except CorruptionError as error:
                    self.report._lose(offset, error.problem)
                    yield lines.Lost(offset, error.problem)
        for name in self._readable("the list of streams", partial(streams.names, log)):
            yield from self._readable("a stream's index", partial(gap_lines, log, name, until))
        for name, offset in self._readable("consumers", lambda: iter(consumers(log).items())):
            yield lines.Consumer(tag(name), min(offset, until))

    def _records(self, span: range) -> list[bytes]:
        try:
            return self._log.read(partial(records_at, offsets=span))
        except CorruptionError:
            if len(span) == 1:
                return [b""]
            return self._records(span[: len(span) // 2]) + self._records(span[len(span) // 2 :])

    def _readable(self, what: str, found: Callable[[], Iterator[T]]) -> Iterator[T]:
        try:
            yield from found()
        except CorruptionError as error:
            self.report._lose(None, f"in {what}, {error.problem}")

    def _hole(self, offset: int, record: bytes, how: int, is_explained: bool) -> lines.Hole:
        hole = open_hole(offset, record)
        self.report.holes += 1
        self.report.late_holes += not is_explained
        removal: lines.Removal = "pruned" if how == AS_PRUNED else "erased"
        return lines.Hole(offset, hole.time, hole.digest.hex(), removal, is_explained)


def event_line(log: Log, offset: int, record: bytes) -> lines.Event:
    if not record:
        raise CorruptionError(f"the event at offset {offset} is missing")
    body, own_hash = open_record(offset, record)
    event = log.to_event(body, own_hash, with_data=True)
    return lines.Event(
        offset,
        body.time,
        tag(body.stream),
        body.version,
        tag(body.type),
        body.schema_version,
        tag(body.id),
        tag(body.meta),
        tag(event.data),
        body.salt.hex(),
        event.hash,
    )


def gap_lines(log: Log, stream: str, until: int) -> Iterator[lines.Gap]:
    entries = streams.entries(log, rows.name_id(stream))
    for entry, following in pairwise(chain(entries, [None])):
        if entry is None or entry.offset > until:
            return
        if entry.is_gap:
            is_cut = following is not None and following.offset > until
            absent_from = entry.absent_from or (until + 1 if is_cut else 0)
            yield lines.Gap(tag(stream), entry.offset, entry.version, absent_from)
