"""Throwing derived state away, and mending the log's own rows from its events."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from functools import partial

from eventstore._audit import bookkeeping, walk
from eventstore._audit.bookkeeping import Fault, Inspection
from eventstore._derived import definition as derived
from eventstore._format import rows
from eventstore._log import streams
from eventstore._log.log import Log
from eventstore.backends import ROWS, Reader, Writer

_MAX_ROUNDS = 3  # taking out a stray row can show that a gap is lost, or that a name is stray


def drop(log: Log, names: Collection[tuple[str, str]]) -> None:
    """Drop what the projections of these kinds and names derived, in any version."""

    def work(txn: Writer) -> None:
        for derived_id, description in list(derived.stored(log)):
            if description[:2] in names:
                derived.drop(txn, derived_id)
        _new_epoch(txn)

    log.write(work)


def mend(log: Log) -> None:
    """Drop all derived state, and make the log's own rows agree with its events.

    Faults are looked for without the write lock, and once more under it where there were any.
    """

    def drop_all(txn: Writer) -> None:
        for space in bookkeeping.DERIVED_SPACES:
            rows.clear(txn, space)
        _new_epoch(txn)

    def missing(span: range, txn: Reader) -> list[Fault]:
        return list(bookkeeping.missing_rows(txn, walk.bodies_at(txn, span)))

    def restore(span: range, txn: Writer) -> None:
        _cure(txn, missing(span, txn))

    log.check_writable()
    for span in walk.spans(0, log.head()):
        if log.read(partial(missing, span)):
            log.write(partial(restore, span))
    log.write(drop_all)
    inspection = Inspection(log, log.head(), is_thorough=True)
    if any(inspection.pages()) or inspection.names != inspection.streams:
        log.write(partial(_weed, log))


def _weed(log: Log, txn: Writer) -> None:
    for _ in range(_MAX_ROUNDS):
        inspection = Inspection(log, log.head(), is_thorough=True)
        if not sum(_cure(txn, faults) for faults in inspection.pages()):
            break
    if inspection.names != inspection.streams:
        for stream_id in bookkeeping.nameless(log):
            rows.clear(txn, streams.entries_prefix(stream_id))


def _cure(txn: Writer, faults: Iterable[Fault]) -> int:
    curable = [fault for fault in faults if fault.key]
    if curable:
        txn.delete(ROWS, [fault.key for fault in curable if fault.cure is None])
        txn.put(ROWS, [(fault.key, fault.cure) for fault in curable if fault.cure is not None])
        _new_epoch(txn)
    return len(curable)


def _new_epoch(txn: Writer) -> None:
    rows.put(txn, [(walk.REBUILT, os.urandom(8))])
