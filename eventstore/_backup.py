"""Backups: a new one appears whole and verified, and a later run adds to it in one commit."""

from __future__ import annotations

import msgspec

from eventstore import _destination as destination
from eventstore import _rows as rows
from eventstore import _walk as walk
from eventstore._compact import compact
from eventstore._copy import Copy
from eventstore._diagnostics import diagnose
from eventstore._errors import CorruptionError, InvalidInputError
from eventstore._explanations import removals
from eventstore._fingerprint import Fingerprint
from eventstore._log import Log
from eventstore._removal import ERASED
from eventstore._verify import verify
from eventstore._walk import Progress
from eventstore.backends import ROWS, Location
from eventstore.backends._base import Rewritable

_UNSWEPT = walk.UNFINISHED + b"sweep"  # a row that outlives a kill between a commit and its sweep


class Backup(msgspec.Struct, frozen=True):
    """What ``store.backup()`` left at the destination."""

    location: str
    head: int
    fingerprint: str
    copied: int
    """How many offsets this run added."""
    removed: int
    """How many events it removed there, because the log has removed them."""


def backup(log: Log, location: Location, progress: Progress) -> Backup:
    copying, checking = walk.stage(progress, 0, 2), walk.stage(progress, 1, 2)
    copies: list[Copy] = []

    def fill(target: Log) -> None:
        copies.append(copy := Copy(log, target))
        start, first_epoch = copy.head, walk.epoch(log)
        copy.run(copying)
        last_removal = start or first_epoch[0]
        since = removals(target, last_removal, copy.head)
        if copy.punched or any(event.type == ERASED for event, _ in since):
            target.write(lambda txn: rows.put(txn, [(_UNSWEPT, b"")]))
        if isinstance(target.backend, Rewritable) or not target.backend.in_transaction:
            _check(target, checking)

    def update(target: Log) -> None:
        if not Fingerprint.of(target).is_in(log):
            raise InvalidInputError(
                f"The store at {target.backend.location} is not an earlier copy of this log: its "
                "head is not in this log's chain. Give a new or an empty destination."
            )
        fill(target)

    with destination.existing(location) as target:
        if target is not None and target.backend.location == log.backend.location:
            raise InvalidInputError("A store cannot be its own backup. Give another destination.")
        start = 0 if target is None or destination.is_empty(target) else target.head()
        if target is None or not start:
            destination.create(location, fill)
        else:
            target.backend.atomically(lambda: update(target))
            if not isinstance(target.backend, Rewritable):
                _check(target, checking)  # afterwards: a server's transactions must be short
    return _conclude(location, start, copies[-1].punched)


def _check(target: Log, progress: Progress) -> None:
    report = verify(target, None, [], progress, is_being_filled=True)
    if not report.ok:
        raise CorruptionError(f"in it or in its backup, {report.problem}")


def _conclude(location: Location, start: int, removed: int) -> Backup:
    """Compact the backup if need be, so that no removed byte stays in it."""
    with destination.existing(location) as target:
        if target is None:
            raise InvalidInputError("The backup was deleted as soon as it was made.")
        if target.read(lambda txn: rows.get(txn, _UNSWEPT)) is not None:
            compact(target, walk.no_progress)
            target.write(lambda txn: txn.delete(ROWS, [_UNSWEPT]))
        last = Fingerprint.of(target)
        diagnose("info", "backed_up", location=target.backend.location, head=last.offset)
        return Backup(target.backend.location, last.offset, str(last), last.offset - start, removed)
