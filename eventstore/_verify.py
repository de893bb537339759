"""Checking a whole log against its digests, its chain and its stream index."""

from __future__ import annotations

import heapq
from datetime import datetime

import msgspec

from eventstore import _rows as rows
from eventstore import _streams as streams
from eventstore._errors import CorruptionError
from eventstore._log import Log, batches, records_at
from eventstore._names import REMOVALS_STREAM, Selection
from eventstore._pieces import open_piece, references
from eventstore._records import (
    FIRST_HASH,
    Body,
    chain,
    is_hole,
    open_hole,
    open_record,
    previous_hash_of,
)
from eventstore._removal import explained
from eventstore._split import INLINE_MAX_BYTES
from eventstore.backends import PIECES, Reader

_MAX_REMEMBERED_PIECES = 500_000


class Verification(msgspec.Struct):
    """The result of ``store.verify()``."""

    head: int
    events: int = 0
    holes: int = 0
    offset: int | None = None
    """The first bad offset."""
    problem: str | None = None

    @property
    def ok(self) -> bool:
        return self.problem is None

    def __bool__(self) -> bool:
        return self.ok


def verify(log: Log) -> Verification:
    return log.read(lambda txn: _Verifier(log, txn).run())


class _Verifier:
    def __init__(self, log: Log, txn: Reader) -> None:
        self._log = log
        self._txn = txn
        self._report = Verification(log.head())
        self._hash = FIRST_HASH
        self._time: datetime | None = None
        self._holes: list[range] = []
        self._pieces: set[bytes] = set()

    def run(self) -> Verification:
        report = self._report
        try:
            for page in batches(range(1, report.head + 1)):
                for report.offset, record in zip(page, records_at(self._txn, page), strict=True):
                    self._check(report.offset, record)
            report.offset = None
            self._check_holes()
        except CorruptionError as error:
            report.problem = error.problem
        return report

    def _check(self, offset: int, record: bytes) -> None:
        if not record:
            raise CorruptionError(f"the event at offset {offset} is missing")
        if is_hole(record):
            hole = open_hole(offset, record)
            self._hash, time = chain(self._hash, hole.digest), hole.time
            follows = self._holes and self._holes[-1].stop == offset
            self._holes.append(range(self._holes.pop().start if follows else offset, offset + 1))
            self._report.holes += 1
        else:
            body, own_hash = open_record(offset, record)
            if previous_hash_of(record) != self._hash:
                raise CorruptionError(f"the chain breaks just before offset {offset}")
            self._hash, time = own_hash, body.time
            self._check_event(body)
            self._report.events += 1
        if self._time is not None and time < self._time:
            raise CorruptionError(f"time runs backwards at offset {offset}")
        self._time = time

    def _check_event(self, body: Body) -> None:
        stream_id = rows.name_id(body.stream)
        entry = streams.Entry(body.offset, body.version)
        if streams.last_entries(self._txn, [stream_id], body.offset) != [entry]:
            raise CorruptionError(f"the stream index lacks offset {body.offset}")
        level = references(body.value) if body.size > INLINE_MAX_BYTES else []
        if len(self._pieces) > _MAX_REMEMBERED_PIECES:
            self._pieces.clear()
        while keys := list({stream_id + part for part in level} - self._pieces):
            level = []
            for key, stored in zip(keys, self._txn.get_many(PIECES, keys), strict=True):
                piece, _ = open_piece(key[len(stream_id) :], stored)
                level += references(piece) if isinstance(piece, list) else []
            self._pieces.update(keys)

    def _check_holes(self) -> None:
        removals = self._log.events(Selection((REMOVALS_STREAM,)), 0, self._report.head)
        runs = [explained(event.data["runs"]) for event in removals]
        listed = (n for run in heapq.merge(*runs, key=lambda run: run.start) for n in run)
        for offset in (n for run in self._holes for n in run):
            if next(listed, None) != offset:
                self._report.offset = offset
                raise CorruptionError(f"no removal explains the hole at offset {offset}")
