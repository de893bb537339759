"""Throwing derived state away, and mending the log's own rows from its events."""

from __future__ import annotations

import os
import warnings
from collections.abc import Collection, Iterable
from functools import partial

from eventstore._audit import bookkeeping, walk
from eventstore._audit.bookkeeping import Fault, Inspection
from eventstore._derived import definition as derived
from eventstore._format import rows
from eventstore._log import streams, tables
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


def repair(log: Log) -> None:
    """Drop all derived state, and make the log's own rows agree with its events.

    Faults are looked for without the write lock, and once more under it where there were any.
    """

    def drop_all(txn: Writer) -> None:
        for space in bookkeeping.DERIVED_SPACES:
            tables.clear_rows(txn, space)
        _new_epoch(txn)

    def missing(span: range, txn: Reader) -> list[Fault]:
        return list(bookkeeping.missing_rows(txn, walk.bodies_at(txn, span)))

    def restore(span: range, txn: Writer) -> None:
        _apply_repairs(txn, missing(span, txn))

    log.check_writable()
    for span in walk.spans(0, log.head()):
        if log.read(partial(missing, span)):
            log.write(partial(restore, span))
    log.write(drop_all)
    inspection = Inspection(log, log.head(), is_thorough=True)
    if any(inspection.pages()) or inspection.names != inspection.streams:
        log.write(partial(_remove_stray_rows, log))


def _remove_stray_rows(log: Log, txn: Writer) -> None:
    for _ in range(_MAX_ROUNDS):
        inspection = Inspection(log, log.head(), is_thorough=True)
        if not sum(_apply_repairs(txn, faults) for faults in inspection.pages()):
            break
    if inspection.names != inspection.streams:
        for stream_id in bookkeeping.nameless(log):
            tables.clear_rows(txn, streams.entries_prefix(stream_id))


def _apply_repairs(txn: Writer, faults: Iterable[Fault]) -> int:
    repairable = [fault for fault in faults if fault.key]
    if any(fault.key.startswith(rows.CONSUMER) for fault in repairable):
        warnings.warn(
            "A consumer's position was damaged, and is dropped. That consumer starts again from "
            "the beginning, unless it subscribes with after=.",
            RuntimeWarning,
            stacklevel=2,
        )
    if repairable:
        txn.delete(ROWS, [fault.key for fault in repairable if fault.repair is None])
        txn.put(
            ROWS, [(fault.key, fault.repair) for fault in repairable if fault.repair is not None]
        )
        _new_epoch(txn)
    return len(repairable)


def _new_epoch(txn: Writer) -> None:
    tables.put_rows(txn, [(rows.REBUILT, os.urandom(8))])
