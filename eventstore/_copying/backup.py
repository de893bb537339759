"""Backups: a new one appears whole and verified, and a later run adds to it in one commit."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import msgspec

from eventstore._audit import walk
from eventstore._audit.fingerprint import Fingerprint
from eventstore._audit.verify import verify
from eventstore._audit.walk import Progress
from eventstore._copying import destination
from eventstore._copying.compact import compact
from eventstore._copying.copy import Copy
from eventstore._diagnostics import diagnose
from eventstore._errors import CorruptionError, InvalidInputError
from eventstore._format import rows
from eventstore._log import tables
from eventstore._log.log import Log
from eventstore._removal.explanations import ERASED, extracted_at, removals
from eventstore.backends import ROWS, Location, is_empty
from eventstore.backends.keys import Key


class Backup(msgspec.Struct, frozen=True):
    """What ``store.backup()`` left at the destination."""

    location: str
    head: int
    fingerprint: str
    copied: int
    """How many offsets this run added."""
    removed: int
    """How many events it removed there, because the log has removed them."""


def backup(
    log: Log, location: Location, key: Key | None, is_archive: bool, progress: Progress
) -> Backup:
    copying, checking = walk.stage(progress, 0, 2), walk.stage(progress, 1, 2)
    removed = 0

    def send(target: Log) -> None:
        nonlocal removed
        copy = Copy(log, target)
        since = copy.head or log.head()
        copy.run(copying)
        removed = copy.punched
        marks = [rows.ARCHIVE] if is_archive else []
        if removed or any(event.type == ERASED for event, _ in removals(target, since, copy.head)):
            marks.append(rows.UNSWEPT)
        target.write(lambda txn: tables.put_rows(txn, [(mark, b"") for mark in marks]))

    def fill(target: Log) -> None:
        send(target)
        _check(target, checking)

    def update(target: Log, work: Callable[[Log], None]) -> None:
        if not Fingerprint.of(target).is_in(log):
            raise InvalidInputError(
                f"The store at {target.backend.location} is not an earlier copy of this log: its "
                "head is not in this log's chain. Give a new or an empty destination."
            )
        if (extracted_at(log) or 0) >= target.head():
            raise InvalidInputError(
                f"This store is an extract, and a backup into {target.backend.location} would "
                "remove all that the extract left out. Give a new or an empty destination."
            )
        work(target)

    with destination.existing(location, key) as target:
        start = 0 if target is None else _head_of(target, log)
        if target is None or not start or is_archive:
            destination.create(location, key, fill)
        elif not target.backend.is_remote:
            target.backend.atomically(partial(update, target, fill))
        else:
            target.backend.atomically(partial(update, target, send))
            _check(target, checking)  # afterwards, to keep the transaction short
    return _conclude(location, key, start, removed)


def _head_of(target: Log, source: Log) -> int:
    location = target.backend.location
    if location == source.backend.location:
        raise InvalidInputError("A store cannot be its own backup. Give another destination.")
    if walk.is_marked(target, rows.ARCHIVE) and not walk.is_marked(target, rows.UNFINISHED):
        raise InvalidInputError(
            f"The store at {location} is an archive, and a backup into it would remove what has "
            "been pruned since. Give another destination."
        )
    return 0 if is_empty(target.backend) else target.head()


def _check(target: Log, progress: Progress) -> None:
    report = verify(target, None, [], progress, is_being_filled=True)
    if not report.ok:
        raise CorruptionError(f"in it or in its backup, {report.problem}")


def _conclude(location: Location, key: Key | None, start: int, removed: int) -> Backup:
    """Compact the backup if need be, so that no removed byte stays in it."""
    with destination.existing(location, key) as target:
        if target is None:
            raise InvalidInputError("The backup was deleted as soon as it was made.")
        if walk.is_marked(target, rows.UNSWEPT):
            compact(target, walk.no_progress)
            target.write(lambda txn: txn.delete(ROWS, [rows.UNSWEPT]))
        last = Fingerprint.of(target)
        diagnose("info", "backed_up", location=target.backend.location, head=last.offset)
        return Backup(target.backend.location, last.offset, str(last), last.offset - start, removed)
