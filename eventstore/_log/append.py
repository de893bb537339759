"""Turning new events into records, under the write lock.

A batch is checked and laid out in full before any of it is taken, so one that is refused leaves
the others of its commit as they were.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from datetime import UTC, datetime
from io import BytesIO

from msgspec import Raw, Struct
from msgspec.structs import astuple, replace

from eventstore._derived import indexes
from eventstore._derived.definition import Definition
from eventstore._errors import (
    ConflictError,
    DuplicateIdError,
    EventStoreError,
    ProjectionError,
    StorageError,
    VersionConflictError,
)
from eventstore._event import Event, NewEvent
from eventstore._format import rows
from eventstore._format.records import (
    FIRST_HASH,
    SALT_BYTES,
    is_same_event,
    make_record,
    open_record,
)
from eventstore._format.seals import seal
from eventstore._format.split import INLINE_MAX_BYTES, Tree
from eventstore._format.values import decode, encode, encode_text, pack
from eventstore._log import streams
from eventstore._log.log import WHOLE_LOG, Log, records_at
from eventstore._log.pieces import find_new
from eventstore.backends import LOG, PIECES, Item, Writer

_MAX_KNOWN_VERSIONS = 4096


class _Draft(Struct, gc=False):
    new: NewEvent
    stream_id: bytes
    type: str
    schema_version: int
    tree: Tree | None


class Batch:
    """Events that commit together. All that needs no lock is done here, by the caller's thread."""

    __slots__ = ("drafts", "error", "events", "expected_head", "last_record", "with_data")

    def __init__(
        self,
        log: Log,
        events: Sequence[NewEvent],
        expected_head: int | None = None,
        with_data: bool = True,
    ) -> None:
        self.drafts = []
        for new in events:
            stream_id, data = rows.name_id(new.stream), new._data
            type, schema_version = log.types.identify(new)
            tree = Tree(data, log.recent_lists, stream_id) if len(data) > INLINE_MAX_BYTES else None
            self.drafts.append(_Draft(new, stream_id, type, schema_version, tree))
        self.expected_head = expected_head
        self.with_data = with_data
        self.events: list[Event] = []
        self.error: Exception | None = None
        self.last_record: Item | None = None
        """From the latest attempt to commit; if the log holds it, that attempt succeeded."""

    def outcome(self) -> list[Event]:
        if self.error is not None:
            raise self.error
        return self.events


class Tip(Struct, gc=False):
    """How the log ends. A writer that finds its own last record there has nothing to look up."""

    record: Item | None
    offset: int
    hash: bytes
    time: datetime
    versions: dict[bytes, int]
    """Of some streams, by their ids."""
    run: list[bytes]
    """The last records, as far as they are our own and have no seal yet."""


class _Plan(Struct, gc=False):
    """What a batch will add if it is taken, and where the log will then end."""

    head: int
    hash: bytes
    versions: dict[bytes, int] = {}
    by_id: dict[str, tuple[Event, bytes]] = {}
    records: list[Item] = []
    rows: list[Item] = []
    trees: list[tuple[bytes, Tree]] = []
    appended: list[Event] = []


def commit(log: Log, txn: Writer, batches: Sequence[Batch]) -> None:
    """Put the batches that are accepted, and leave in each its events or its error."""
    appender = _Appender(log, txn, batches)
    for batch in batches:
        if batch.last_record is not None:
            key, record = batch.last_record
            if is_same_event(record, txn.get_many(LOG, [key])[0] or b""):
                continue
        batch.error = batch.last_record = None
        try:
            appender.take(batch)
        except StorageError:
            raise  # the transaction has failed, not the batch
        except EventStoreError as error:
            batch.error = error
            log.meter.conflicts += isinstance(error, ConflictError)
    appender.flush()


def append_now(log: Log, txn: Writer, events: Sequence[NewEvent]) -> list[Event]:
    """Append within a transaction that does other things too."""
    batch = Batch(log, events)
    commit(log, txn, [batch])
    log.tip = None  # those things may change a stream's version
    return batch.outcome()


def _take_tip(log: Log, txn: Writer) -> Tip:
    tip, log.tip = log.tip, None
    (last,) = txn.last_of(LOG, [WHOLE_LOG])
    if last is None:
        return Tip(None, 0, FIRST_HASH, datetime.min.replace(tzinfo=UTC), {}, [])
    if tip is not None and tip.record == last and len(tip.versions) < _MAX_KNOWN_VERSIONS:
        return tip
    body, own_hash = open_record(int.from_bytes(last[0]), last[1])
    return Tip(last, body.offset, own_hash, body.time, {}, [])


class _Appender:
    def __init__(self, log: Log, txn: Writer, batches: Sequence[Batch]) -> None:
        self._log = log
        self._txn = txn
        tip = _take_tip(log, txn)
        self._first_head, self._run = tip.offset, tip.run
        self._time = max(log.backend.now(), tip.time)
        self._taken = _Plan(tip.offset, tip.hash, tip.versions)
        self._index_rows: dict[Definition, list[Item]] = {d: [] for d in [*log.indexes.values()]}
        drafts = [draft for batch in batches for draft in batch.drafts]
        salts = os.urandom(SALT_BYTES * len(drafts))  # one call: each gives up the GIL
        self._read_salts = BytesIO(salts).read
        if unknown := [*{draft.stream_id for draft in drafts}.difference(tip.versions)]:
            for stream_id, entry in zip(unknown, streams.last_entries(txn, unknown), strict=True):
                tip.versions[stream_id] = 0 if entry is None else entry.version
        self._id_offsets: dict[str, bytes | None] = {}
        if ids := [draft.new.id for draft in drafts if draft.new.id is not None]:
            found = rows.get_many(txn, [streams.id_key(id) for id in ids])
            self._id_offsets = dict(zip(ids, found, strict=True))

    def take(self, batch: Batch) -> None:
        taken = self._taken
        with_data = batch.with_data or any(d.code.needs_data for d in self._index_rows)
        plan = _Plan(taken.head, taken.hash)
        events = [
            (draft.new.id is not None and self._repeat(plan, draft, draft.new.id))
            or self._add(plan, draft, with_data)
            for draft in batch.drafts
        ]
        is_retry = bool(events) and not plan.records
        if batch.expected_head not in (None, taken.head) and not is_retry:
            raise VersionConflictError(
                f"The log's head is {taken.head}, not {batch.expected_head} as expected. "
                "Read what was appended, and retry."
            )
        if self._index_rows:
            index_rows = [_rows_for(definition, plan.appended) for definition in self._index_rows]
            for gathered, items in zip(self._index_rows.values(), index_rows, strict=True):
                gathered += items
        taken.head, taken.hash = plan.head, plan.hash
        taken.versions |= plan.versions
        taken.by_id |= plan.by_id
        taken.records += plan.records
        taken.rows += plan.rows
        taken.trees += plan.trees
        batch.events = events if batch.with_data else [replace(e, data=None) for e in events]
        batch.last_record = plan.records[-1] if plan.records else None

    def _repeat(self, plan: _Plan, draft: _Draft, id: str) -> Event | None:
        """The event that was first appended with this draft's id."""
        new = draft.new
        first = plan.by_id.get(id) or self._taken.by_id.get(id) or self._stored(id)
        if first is None:
            return None
        event, data = first
        if (event.stream, event.type, data) != (new.stream, draft.type, new._data):
            raise DuplicateIdError(
                f"The id {new.id!r:.200} belongs to the event at offset {event.offset}, which has "
                "another stream, type or data. Give each event its own id."
            )
        return replace(event, data=self._data_of(draft, event.offset), meta=deepcopy(event.meta))

    def _stored(self, event_id: str) -> tuple[Event, bytes] | None:
        if (found := self._id_offsets[event_id]) is None:
            return None
        offset = int.from_bytes(found[:8])
        body, own_hash = open_record(offset, records_at(self._txn, [offset])[0])
        event = self._log.to_event(body, own_hash, with_data=False)
        if body.size <= INLINE_MAX_BYTES:
            return event, encode(body.value)
        return event, self._log.gather(body)

    def _data_of(self, draft: _Draft, offset: int) -> object:
        data = decode(draft.new._data)
        event_type = self._log.types.by_name.get(draft.type)
        return data if event_type is None else event_type._lift(data, draft.schema_version, offset)

    def _add(self, plan: _Plan, draft: _Draft, with_data: bool) -> Event:
        new, stream_id, type, schema_version, tree = astuple(draft)
        version = plan.versions.get(stream_id) or self._taken.versions[stream_id]
        if new.expected_version is not None and new.expected_version != version:
            raise VersionConflictError(
                f"Stream {new.stream!r:.200} is at version {version}, not {new.expected_version} "
                "as expected. Read it again, and retry."
            )
        if not version:
            plan.rows.append(streams.name_row(new.stream))
        offset, time = plan.head + 1, self._time
        version += 1
        body = (  # the fields of _records.Body
            self._read_salts(SALT_BYTES),
            offset,
            time,
            encode_text(new.stream),
            version,
            encode_text(type),
            schema_version,
            new.id and encode_text(new.id),
            Raw(new._meta),
            len(new._data),
            Raw(new._data) if tree is None else tree.root,
        )
        record, own_hash = make_record(plan.hash, pack(body))
        in_hex = own_hash.hex()
        event = Event(
            offset,
            new.stream,
            version,
            type,
            schema_version,
            self._data_of(draft, offset) if with_data else None,
            new.meta,
            time,
            in_hex[:32] if new.id is None else new.id,
            in_hex,
            len(new._data),
        )
        plan.head, plan.hash = offset, own_hash
        plan.versions[stream_id] = version
        plan.records.append((key := offset.to_bytes(8), record))
        plan.rows.append(streams.event_row(stream_id, offset, version))
        plan.appended.append(event)
        if tree is not None:
            plan.trees.append((stream_id, tree))
        if new.id is not None:
            plan.rows.append((streams.id_key(new.id), key))
            plan.by_id[new.id] = event, new._data
        return event

    def flush(self) -> None:
        txn, taken = self._txn, self._taken
        if not taken.records:
            return
        pieces: dict[bytes, bytes] = {}
        for stream_id, tree in taken.trees:
            find_new(txn, stream_id, tree, pieces)
        if pieces:  # in this order, so that a read from a signal handler finds all that is named
            txn.put(PIECES, list(pieces.items()))
        seal(txn, self._run, taken.records)
        txn.append(taken.records)
        for definition, fresh in self._index_rows.items():
            # An event of another writer's that the index cannot take leaves it behind.
            with suppress(ProjectionError):
                indexes.advance(self._log, txn, definition, self._first_head, taken.head, fresh)
        rows.put(txn, taken.rows)
        last = taken.records[-1]
        self._log.tip = Tip(last, taken.head, taken.hash, self._time, taken.versions, self._run)


def _rows_for(definition: Definition, events: list[Event]) -> list[Item]:
    selected = [event for event in events if definition.selection.has(event.stream, event.type)]
    if not definition.code.needs_data:
        selected = [replace(event, data=None) for event in selected]
    return indexes.stored_rows(definition, selected)
