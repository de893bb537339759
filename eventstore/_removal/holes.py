"""What erasing and pruning share: turning records into holes.

In one commit, either appends an event that lists the offsets and names no stream, turns the
records into holes, and takes out what was derived from them. So the head is never a hole.
"""

from __future__ import annotations

from collections.abc import Sequence

import msgspec

from eventstore._arguments import check_offset
from eventstore._derived import definition as derived
from eventstore._derived import folds, indexes
from eventstore._format import rows
from eventstore._format.records import (
    Body,
    Hole,
    digest_of,
    is_hole,
    make_hole,
    offset_key,
    open_record,
)
from eventstore._log import streams
from eventstore._log.log import Log
from eventstore._log.tables import records_at
from eventstore.backends import LOG, ROWS, Reader, Writer


class Removal(msgspec.Struct):
    """What was removed, or in a dry run would be."""

    events: int = 0
    size_bytes: int = 0
    """The size of their records. Pieces that only they used go at the next compaction."""
    spared: int = 0
    """Events that a policy named, but that the pruner's own rules keep."""


class Target(msgspec.Struct):
    body: Body
    record: bytes


def targets_at(txn: Reader, offsets: Sequence[int]) -> list[Target]:
    found = zip(offsets, records_at(txn, offsets), strict=True)
    return [Target(open_record(n, record)[0], record) for n, record in found if not is_hole(record)]


def check_offsets(log: Log, offsets: Sequence[int]) -> None:
    head = log.head()
    for offset in offsets:
        check_offset(offset, head)


def add_up(removal: Removal, targets: list[Target]) -> None:
    removal.events += len(targets)
    removal.size_bytes += sum(len(target.record) for target in targets)


def punch_holes(log: Log, txn: Writer, targets: list[Target]) -> None:
    """Leave holes for ``targets``, which are in order, and nothing that was derived from them."""
    holes, doomed = [], []
    for target in targets:
        body = target.body
        hole = make_hole(body.offset, Hole(digest_of(body.offset, target.record), body.time))
        holes.append((offset_key(body.offset), hole))
        doomed.append(streams.entry_key(rows.name_id(body.stream), body.offset))
        if body.id is not None:
            doomed.append(streams.id_key(body.id))
    txn.delete(LOG, [key for key, _ in holes])  # pages merge on a delete, not on a smaller value
    txn.put(LOG, holes)
    txn.delete(ROWS, doomed)
    for derived_id, description in derived.stored_for(log, {t.body.stream for t in targets}):
        has = description.filter.has
        offsets = [t.body.offset for t in targets if has(t.body.stream, t.body.type)]
        if offsets and description.kind == "fold":
            folds.drop_snapshots(txn, derived_id, offsets[0])
        elif offsets:
            indexes.remove_rows(txn, derived_id, offsets)
