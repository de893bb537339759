"""Checking a whole log: its events first, then its own rows, then what projections stored."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

import msgspec

from eventstore._audit import replays, walk
from eventstore._audit.bookkeeping import Fault, Inspection, missing_rows
from eventstore._audit.fingerprint import Fingerprint, hash_at
from eventstore._audit.walk import Progress
from eventstore._derived import definition as derived
from eventstore._derived.checkpoints import KEPT
from eventstore._derived.definition import Definition
from eventstore._errors import CorruptionError, ProjectionError
from eventstore._format import rows
from eventstore._format.names import REMOVALS_STREAM, RESERVED_PREFIX
from eventstore._format.records import (
    FIRST_HASH,
    Body,
    chain,
    is_hole,
    offset_key,
    open_hole,
    open_record,
    previous_hash_of,
)
from eventstore._log.log import Log
from eventstore._log.tables import records_at
from eventstore._removal.explanations import EXTRACT_STREAM, UNLISTED, Explanations, extracted_at
from eventstore.backends import LOG, Reader

_MAX_SEEN_PIECES = 500_000


class Verification(msgspec.Struct):
    """The result of ``store.verify()``."""

    head: int
    events: int = 0
    holes: int = 0
    offset: int | None = None
    """The first bad offset, if the problem has one."""
    problem: str | None = None
    is_mendable: bool = False
    """Whether the problem lies in derived state, which ``store.rebuild()`` mends."""
    checked: list[str] = []
    """The stored projections that were compared with a replay."""
    unchecked: list[str] = []
    """Those whose code was not at hand. Only their checksums were checked."""
    extract_of: str | None = None
    """If the store was made of an extract, the fingerprint that the whole log had."""
    events_after_fingerprint: int = 0
    """Those that the given fingerprint says nothing of, without the log's own."""

    @property
    def ok(self) -> bool:
        return self.problem is None

    def __bool__(self) -> bool:
        return self.ok


def verify(
    log: Log,
    fingerprint: Fingerprint | None,
    definitions: Sequence[Definition],
    progress: Progress,
    *,
    is_being_filled: bool = False,
) -> Verification:
    report = Verification(0)
    known = {d.id: d for d in definitions}
    try:
        fault = (
            (None if is_being_filled else _check_finished(log))
            or _Events(log, report, fingerprint).run(progress)
            or (None if is_being_filled else _check_structure(log))
            or _confirmed(log, partial(_check_rows, log, report))
            or _check_projections(log, report, known)
        )
    except CorruptionError as error:
        fault = _damage(None, error.problem)
    with suppress(CorruptionError):  # the fault names it
        if (head := extracted_at(log)) is not None:
            report.extract_of = str(Fingerprint(head, hash_at(log, head)))
    if fault is not None:
        report.offset, report.problem = fault.offset, fault.problem
        report.is_mendable = bool(fault.key)
    return report


def _damage(offset: int | None, problem: str) -> Fault:
    return Fault(offset, problem, b"")


def _check_finished(log: Log) -> Fault | None:
    if not walk.is_marked(log, rows.UNFINISHED):
        return None
    return _damage(None, "this is a copy that was never finished")


def _check_structure(log: Log) -> Fault | None:
    try:
        log.backend.check_integrity(thorough=True)
    except CorruptionError as error:
        return _damage(None, error.problem)
    return None


def _confirmed(log: Log, check: Callable[[], Fault | None]) -> Fault | None:
    """A removal between two pages can look like a fault, so check again in one transaction."""

    def epoch() -> object:
        try:
            return walk.epoch(log)
        except CorruptionError:
            return None  # the check will name it

    before, fault = epoch(), check()
    return fault if fault is None or epoch() == before else log.read(lambda _: check())


class _Place(NamedTuple):
    hash: bytes
    time: datetime


class _Events:
    """Digests, the chain, times, pieces, holes, and the rows that each event must have."""

    def __init__(self, log: Log, report: Verification, fingerprint: Fingerprint | None) -> None:
        self._log = log
        self._report = report
        self._fingerprint = fingerprint
        self._explanations = Explanations(log)
        self._seen_pieces: set[bytes] = set()
        self._offset = 0
        self._extracted_at: int | None = None
        self._bad_hole: Fault | None = None
        self._bad_row: Fault | None = None

    def run(self, progress: Progress) -> Fault | None:
        report, fingerprint = self._report, self._fingerprint
        report.head = self._log.head()
        place = _Place(FIRST_HASH, datetime.min.replace(tzinfo=UTC))
        damage = None
        try:
            self._check_fingerprint(FIRST_HASH)
            for span in walk.spans(0, report.head, progress):
                place, bodies = self._log.read(partial(self._check_page, span, place))
                report.events += len(bodies)
                report.holes += len(span) - len(bodies)
                if fingerprint is not None:
                    report.events_after_fingerprint += sum(
                        body.offset > fingerprint.offset
                        and not body.stream.startswith(RESERVED_PREFIX)
                        for body in bodies
                    )
        except CorruptionError as error:
            damage = _damage(self._offset, error.problem)
        if damage is None and fingerprint is not None and fingerprint.offset > report.head:
            damage = _damage(
                report.head + 1,
                self._extract_is_older(fingerprint)
                or f"the log ends at offset {report.head}, before the fingerprint's offset "
                f"{fingerprint.offset}: it was cut short or rolled back",
            )
        if failure := self._explanations.failure:
            return damage or self._bad_row or Fault(None, failure.problem, self._cause())
        found = [fault for fault in (damage, self._bad_hole) if fault is not None]
        first = min(found, key=lambda fault: fault.offset or 0, default=None)
        return first or self._bad_row or self._check_keys()

    def _extract_is_older(self, given: Fingerprint) -> str | None:
        if self._extracted_at is None or given.offset <= self._extracted_at:
            return None
        return (
            f"this extract ends at offset {self._extracted_at}, before the fingerprint's offset "
            f"{given.offset}"
        )

    def _cause(self) -> bytes:
        """Every event is whole, so if a removal cannot be read, a stray row is the likely cause."""
        pages = Inspection(self._log, self._report.head, is_thorough=True).pages()
        return next((fault.key for page in pages for fault in page), b"")

    def _check_keys(self) -> Fault | None:
        if self._log.read(lambda txn: txn.scan(LOG, rows.FIRST_KEY, offset_key(1), 1, False)):
            return _damage(0, "the log holds a record before its first")
        return None

    def _check_page(self, span: range, place: _Place, txn: Reader) -> tuple[_Place, list[Body]]:
        records = records_at(txn, span)
        bodies: list[Body] = []
        try:
            place = self._check_chain(span, records, place, bodies)
        finally:
            self._check_holes(span, records, len(span) - len(bodies))
            self._check_pieces(txn, bodies)  # those of the events before a broken one come first
        for fault in missing_rows(txn, bodies):
            self._bad_row = self._bad_row or fault
            if any(b.offset == fault.offset and b.stream == REMOVALS_STREAM for b in bodies):
                self._explanations.failure = CorruptionError(fault.problem)
        return place, bodies

    def _check_chain(
        self, span: range, records: list[bytes], place: _Place, bodies: list[Body]
    ) -> _Place:
        last_hash, last_time = place
        marked = self._fingerprint and self._fingerprint.offset
        for offset, record in zip(span, records, strict=True):
            self._offset = offset
            if not record:
                raise CorruptionError(f"the event at offset {offset} is missing")
            if is_hole(record):
                hole = open_hole(offset, record)
                last_hash, time = chain(last_hash, hole.digest), hole.time
            else:
                body, own_hash = open_record(offset, record)
                if previous_hash_of(record) != last_hash:
                    raise CorruptionError(f"the chain breaks just before offset {offset}")
                if body.stream == EXTRACT_STREAM:
                    self._extracted_at = offset - 1
                last_hash, time = own_hash, body.time
                bodies.append(body)
            if time < last_time:
                raise CorruptionError(f"time runs backwards at offset {offset}")
            last_time = time
            if offset == marked:
                self._check_fingerprint(last_hash)
        return _Place(last_hash, last_time)

    def _check_fingerprint(self, own_hash: bytes) -> None:
        given = self._fingerprint
        if given is not None and given.offset == self._offset and given.hash != own_hash:
            raise CorruptionError(
                self._extract_is_older(given)
                or f"the hash at offset {given.offset} is not the fingerprint's: the log was "
                "rewritten there or before, or is another log"
            )

    def _check_pieces(self, txn: Reader, bodies: list[Body]) -> None:
        if len(self._seen_pieces) > _MAX_SEEN_PIECES:
            self._seen_pieces.clear()
        try:
            deque(walk.descend(txn, walk.roots(bodies), self._seen_pieces), maxlen=0)
        except CorruptionError:
            for body in bodies:  # one by one, to name the first
                self._offset = body.offset
                deque(walk.descend(txn, walk.roots([body]), self._seen_pieces), maxlen=0)
            raise

    def _check_holes(self, span: range, records: list[bytes], most_holes: int) -> None:
        listed = self._explanations.of(span, self._log.head())
        if not most_holes and listed.count(UNLISTED) == len(span):
            return
        for offset, record, how in zip(span, records, listed, strict=True):
            if self._bad_hole is None and record and is_hole(record) == (how == UNLISTED):
                problem = (
                    f"no removal explains the hole at offset {offset}"
                    if how == UNLISTED
                    else f"a removal lists offset {offset}, which is no hole"
                )
                self._bad_hole = _damage(offset, problem)


def _check_rows(log: Log, report: Verification) -> Fault | None:
    """Each event has its entry. So if there are as many entries as events, none is stray."""
    for is_thorough in (False, True):
        inspection = Inspection(log, report.head, is_thorough=is_thorough)
        faults = (fault for page in inspection.pages() for fault in page)
        first = min(faults, key=lambda f: (not f.key, f.offset or report.head + 1), default=None)
        if first is None and inspection.entries == report.events:
            break
    if first is None and inspection.names != inspection.streams:
        return Fault(None, "the list of streams lacks one that was pruned", rows.REBUILT)
    return first


def _check_projections(
    log: Log, report: Verification, known: dict[bytes, Definition]
) -> Fault | None:
    def check(definition: Definition) -> Fault | None:
        try:
            return replays.first_fault(log, definition)
        except ProjectionError as error:
            if definition is not KEPT or isinstance(error.__cause__, MemoryError | RecursionError):
                raise  # the events are sound by now: the fault is the projection's own
            return _damage(None, str(error))
        except CorruptionError as error:
            return Fault(None, error.problem, definition.id)

    for derived_id, description in list(derived.stored(log)):
        definition = KEPT if derived_id == KEPT.id else known.get(derived_id)
        if definition is None:
            report.unchecked.append(description.name)
        elif fault := _confirmed(log, partial(check, definition)):
            return fault
        elif definition is not KEPT:
            report.checked.append(description.name)
    report.checked.sort()
    report.unchecked.sort()
    return None
