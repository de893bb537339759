"""Erasing: a stream, or single events, become as if they never were."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

from eventstore._derived import definition as derived
from eventstore._derived import folds
from eventstore._derived.registry import Registry
from eventstore._diagnostics import diagnose
from eventstore._errors import InvalidInputError
from eventstore._format import rows
from eventstore._format.names import RESERVED_PREFIX
from eventstore._log import streams, tables
from eventstore._log.log import Log
from eventstore._log.tables import batches
from eventstore._log.writer import LogWriter
from eventstore._removal.explanations import ERASED, explanation
from eventstore._removal.holes import (
    OnOrphans,
    Removal,
    Target,
    add_up,
    check_offsets,
    punch_holes,
    targets_at,
    with_pieces,
)
from eventstore.backends import PIECES, ROWS, Reader, Writer


def erase(
    writer: LogWriter,
    registry: Registry,
    names: Sequence[str],
    offsets: Sequence[int],
    reason: str,
    dry_run: bool,
    on_orphans: OnOrphans,
) -> Removal:
    log = writer.log

    def find(txn: Reader) -> tuple[list[int], list[str]]:
        """The offsets to erase, and the streams that lose single events."""
        check_offsets(log, offsets)
        singles = {target.body.offset: target.body.stream for target in targets_at(txn, offsets)}
        if any(name.startswith(RESERVED_PREFIX) for name in singles.values()):
            raise InvalidInputError("The log's own events stay for good, and cannot be erased.")
        of_streams = chain.from_iterable(streams.offsets_of_each(log, names))
        return sorted({*singles, *of_streams}), sorted({*singles.values()})

    def count(txn: Reader) -> Removal:
        removal = Removal()
        for page in batches(find(txn)[0], log.first_page):
            add_up(removal, targets_at(txn, page))
        return removal

    def remove(txn: Writer) -> Removal:
        doomed, touched = find(txn)
        if doomed or any(log.read_each(log.last_entry, names)):  # a stream may have only gaps left
            writer.append_within(txn, explanation(ERASED, doomed, reason))
        removal = Removal()
        for page in batches(doomed, log.first_page):
            targets = targets_at(txn, page)
            add_up(removal, targets)
            punch_holes(log, txn, targets)
            _end_gaps(log, txn, [it for it in targets if it.body.stream in touched])
            on_orphans(with_pieces([it for it in targets if it.body.stream in touched]))
        lasts = zip(touched, log.read_each(log.last_entry, touched), strict=True)
        emptied = {name for name, last in lasts if last is None}
        _forget_streams(log, registry, txn, {*names, *emptied})
        return removal

    if dry_run:
        return log.read(count)
    removal = log.write(remove)
    log.forget_values()
    writer.forget_values()
    diagnose("info", "erased", events=removal.events)
    return removal


def _end_gaps(log: Log, txn: Writer, erased: list[Target]) -> None:
    """From an erased event on, a stream whose earlier events were pruned reads as empty."""
    for target in erased:
        before = log.last_entry(target.body.stream, target.body.offset)
        if before is not None and before.is_gap and not before.absent_from:
            before.absent_from = target.body.offset
            tables.put_rows(txn, [streams.entry_row(rows.name_id(target.body.stream), before)])


def _forget_streams(log: Log, registry: Registry, txn: Writer, names: set[str]) -> None:
    for name in names:
        stream_id = rows.name_id(name)
        tables.clear_rows(txn, streams.entries_prefix(stream_id))
        txn.clear(PIECES, stream_id, rows.past(stream_id))
    txn.delete(ROWS, [streams.name_row(name)[0] for name in names])
    for derived_id, description in derived.stored_for(log, names):
        wanted = description.filter
        if not names.isdisjoint(wanted.streams):  # its description holds the name
            derived.drop(txn, derived_id)
            registry.forget_fold(derived_id)
            continue
        is_touched = description.kind == "fold" and any(map(wanted.has_stream, names))
        if is_touched and not folds.has_streams(log, wanted):
            derived.drop(txn, derived_id)  # and so may a prefix
