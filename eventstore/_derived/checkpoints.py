"""Checkpoints, and the points that they and offsets and times name.

A checkpoint is an event that names an offset; the list of them is a fold like any other.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any

import msgspec

from eventstore._derived import folds
from eventstore._derived.definition import Definition
from eventstore._diagnostics import diagnose
from eventstore._errors import (
    DuplicateIdError,
    InvalidInputError,
    ProjectionError,
    UnknownPointError,
)
from eventstore._event import Event, NewEvent, Point
from eventstore._format.names import CHECKPOINTS_STREAM, check_name
from eventstore._format.objects import convert
from eventstore._log.log import Log
from eventstore._log.writer import LogWriter
from eventstore._projection import Projection
from eventstore.backends import Writer

TAKEN, DELETED = "$CheckpointTaken", "$CheckpointDeleted"


class Checkpoint(msgspec.Struct, frozen=True):
    """A named offset. The state there is shielded from pruning, though not from erasure."""

    id: str
    offset: int
    time: datetime
    """When it was taken; for one taken of an earlier point, that point's time."""
    meta: dict[str, Any]


class _Kept(Projection[dict[str, Checkpoint]]):
    name = CHECKPOINTS_STREAM
    streams = (CHECKPOINTS_STREAM,)
    snapshot_every = 32

    def initial(self) -> dict[str, Checkpoint]:
        return {}

    def apply(self, state: dict[str, Checkpoint], event: Event) -> dict[str, Checkpoint]:
        if event.type == TAKEN:
            state[event.data["id"]] = convert(event.data | {"meta": event.meta}, Checkpoint)
        else:
            del state[event.data["id"]]
        return state

    def load(self, data: Any) -> dict[str, Checkpoint]:
        return convert(data, dict[str, Checkpoint])


KEPT = Definition(_Kept())


def kept(log: Log) -> dict[str, Checkpoint]:
    """By id, in the order that they were taken."""
    state: dict[str, Checkpoint] = log.read(lambda _: folds.fold(log, KEPT).state)
    return state


def pinned_offsets(log: Log) -> set[int]:
    return {checkpoint.offset for checkpoint in kept(log).values()}


def find(log: Log, checkpoint_id: str) -> Checkpoint:
    if (checkpoint := kept(log).get(checkpoint_id)) is None:
        raise UnknownPointError(
            f"There is no checkpoint {checkpoint_id!r:.200}. It may have been deleted; "
            "`eventstore checkpoint list` shows those that are kept."
        )
    return checkpoint


def offset_at(log: Log, point: Point) -> int:
    if isinstance(point, str):
        return find(log, point).offset
    if isinstance(point, datetime):
        if point.utcoffset() is None:
            raise UnknownPointError(f"The time {point} has no time zone; give an aware datetime.")
        return log.offset_at(point)
    if isinstance(point, bool) or not isinstance(point, int):
        raise UnknownPointError(
            f"A point is an offset, an aware datetime or a checkpoint id, not {point!r:.200}."
        )
    head = log.head()
    if not 0 <= point <= head:
        raise UnknownPointError(f"There is no such offset: this log runs from 0 to {head}.")
    return point


def time_at(log: Log, point: Point) -> datetime:
    if isinstance(point, str):
        return find(log, point).time
    if isinstance(point, datetime) and point.utcoffset() is not None:
        return point
    offset = offset_at(log, point)
    return log.time_at(offset) if offset else datetime.fromtimestamp(0, UTC)


def take(
    writer: LogWriter,
    known_folds: list[Definition],
    at: Point | None,
    id: str | None,
    meta: Mapping[str, Any] | None,
) -> str:
    log = writer.log
    id = f"checkpoint-{os.urandom(8).hex()}" if id is None else check_name(id, "A checkpoint id")
    if not id or id.isdecimal():
        raise InvalidInputError("A checkpoint id must not be empty, or look like an offset.")

    def record(txn: Writer) -> int:
        if id in kept(log):
            raise DuplicateIdError(f"There is a checkpoint {id!r:.200} already. Choose another id.")
        if at is None:
            offset = log.head()
            time = max(log.backend.now(), time_at(log, offset))
        else:
            offset, time = offset_at(log, at), time_at(log, at)
        data = {"id": id, "offset": offset, "time": time}
        writer.append_within(txn, NewEvent(CHECKPOINTS_STREAM, TAKEN, data, meta=meta))
        return offset

    offset = log.write(record)
    diagnose("info", "checkpoint_taken", offset=offset)
    log.backend.after_commit(partial(_snapshot, log, known_folds, offset))
    return id


def _snapshot(log: Log, known_folds: list[Definition], offset: int) -> None:
    """After the commit, so that no replay holds the write lock. The checkpoint stands without."""
    listing = folds.fold(log, KEPT)
    if folds.is_due(KEPT, listing):
        folds.save(log, KEPT, listing, (), must=False)
    pinned = {checkpoint.offset for checkpoint in listing.state.values()}
    for definition in known_folds:
        if not folds.has_changed(log, definition, offset):
            continue
        try:
            folded = folds.fold(log, definition, offset)
        except ProjectionError:
            diagnose("warning", "snapshot_skipped", cause="ProjectionError", offset=offset)
            continue
        folds.save(log, definition, folded, pinned, must=False)


def delete(writer: LogWriter, checkpoint_id: str) -> None:
    log = writer.log

    def record(txn: Writer) -> None:
        find(log, check_name(checkpoint_id, "A checkpoint id"))
        writer.append_within(txn, NewEvent(CHECKPOINTS_STREAM, DELETED, {"id": checkpoint_id}))

    log.write(record)
