"""Turning new events into records, under the write lock.

A batch is checked and laid out in full before any of it is taken, so one that is refused leaves
the others of its commit as they were.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from copy import deepcopy
from datetime import datetime
from functools import partial
from io import BytesIO
from typing import Protocol

from msgspec import Raw, Struct
from msgspec.structs import astuple, replace

from eventstore._errors import (
    DuplicateIdError,
    VersionConflictError,
)
from eventstore._event import Event, NewEvent
from eventstore._event_types import EventTypes
from eventstore._format import rows
from eventstore._format.records import (
    SALT_BYTES,
    make_record,
    open_record,
)
from eventstore._format.runs import add_run_checksums
from eventstore._format.split import INLINE_MAX_BYTES, RecentLists, Tree
from eventstore._format.values import decode, encode, encode_text, pack
from eventstore._log import streams, tables
from eventstore._log.conditions import Condition, Conditions
from eventstore._log.log import Log
from eventstore._log.pieces import find_new
from eventstore._log.tables import records_at
from eventstore.backends import PIECES, Item, Writer


class Draft(Struct, gc=False):
    new: NewEvent
    stream_id: bytes
    type: str
    schema_version: int
    tree: Tree | None


def to_draft(new: NewEvent, types: EventTypes, recent_lists: RecentLists) -> Draft:
    """All that needs no lock is done here, by the caller."""
    stream_id, data = rows.name_id(new.stream), new._data
    type, schema_version = types.identify(new)
    tree = Tree(data, recent_lists, stream_id) if len(data) > INLINE_MAX_BYTES else None
    return Draft(new, stream_id, type, schema_version, tree)


class Batch:
    """Events that commit together, or not at all."""

    def __init__(
        self,
        drafts: list[Draft],
        *,
        expected_head: int | None = None,
        condition: Condition | None = None,
        with_data: bool = True,
        may_linger: bool = False,
    ) -> None:
        self.drafts = drafts
        self.expected_head = expected_head
        self.condition = condition
        self.with_data = with_data
        self.may_linger = may_linger
        self.events: list[Event] = []
        self.error: Exception | None = None
        self.last_record: Item | None = None
        """From the latest attempt to commit; if the log holds it, that attempt succeeded."""

    def outcome(self) -> list[Event]:
        if self.error is not None:
            raise self.error
        return self.events


class Head(Struct, gc=False):
    """How the log ends. A writer that finds its own last record there has nothing to look up."""

    record: Item | None
    offset: int
    hash: bytes
    time: datetime
    versions: dict[bytes, int]
    """Of the streams that our last commit wrote to, by their ids."""
    run: list[bytes]
    """The last records, as far as they are our own and have no run checksum yet."""


class Indexer(Protocol):
    """What a commit asks of an index that it keeps up to date."""

    @property
    def needs_data(self) -> bool: ...

    def wants(self, event: Event) -> bool: ...

    def rows_for(self, events: list[Event]) -> list[Item]:
        """Raising refuses the events."""

    def advance(self, txn: Writer, after: int, head: int, fresh: list[Item]) -> None:
        """Store ``fresh``, the rows of the events between two offsets."""


class _Plan(Struct, gc=False):
    """What a batch will add if it is taken, and where the log will then end."""

    head: int
    hash: bytes
    versions: dict[bytes, int] = {}
    by_id: dict[str, tuple[Event, bytes]] = {}
    records: list[Item] = []
    rows: list[Item] = []
    trees: list[tuple[bytes, Tree]] = []
    appended: list[tuple[Event, Draft]] = []


class Appender:
    """One commit's appends: ``take`` each batch, and then ``flush``."""

    def __init__(
        self,
        log: Log,
        txn: Writer,
        head: Head,
        versions: dict[bytes, int],
        indexers: Iterable[Indexer],
        batches: Sequence[Batch],
    ) -> None:
        """``versions`` has each stream that the batches name, and is brought up to date."""
        drafts = [draft for batch in batches for draft in batch.drafts]
        conditions = [batch.condition for batch in batches if batch.condition is not None]
        self._conditions = Conditions(log, txn, conditions) if conditions else None
        self._types: dict[bytes, list[str]] = {}  # of the events taken, by stream
        self._log = log
        self._txn = txn
        self._first_head, self._run = head.offset, head.run
        self._time = log.backend.commit_time(head.time)
        self._taken = _Plan(head.offset, head.hash, versions)
        self._index_rows: dict[Indexer, list[Item]] = {indexer: [] for indexer in indexers}
        salts = os.urandom(SALT_BYTES * len(drafts))  # one call: each gives up the GIL
        self._read_salts = BytesIO(salts).read
        self._id_offsets: dict[str, bytes | None] = {}
        if ids := [draft.new.id for draft in drafts if draft.new.id is not None]:
            found = tables.get_rows(txn, [streams.id_key(id) for id in ids])
            self._id_offsets = dict(zip(ids, found, strict=True))

    def take(self, batch: Batch) -> None:
        taken = self._taken
        if self._conditions is not None and batch.condition is not None:
            stream_id = rows.name_id(batch.condition.stream)
            version, pending = taken.versions[stream_id], self._types.get(stream_id, ())
            self._conditions.check(batch.condition, version, pending)
        plan = _Plan(taken.head, taken.hash)
        events = [
            (draft.new.id is not None and self._repeat(plan, draft, draft.new.id))
            or self._add(plan, draft, batch.with_data)
            for draft in batch.drafts
        ]
        is_retry = bool(events) and not plan.records
        if batch.expected_head not in (None, taken.head) and not is_retry:
            raise VersionConflictError(
                f"The log's head is {taken.head}, not {batch.expected_head} as expected. "
                "Read what was appended, and retry."
            )
        if self._index_rows:
            index_rows = [self._rows_for(indexer, plan) for indexer in self._index_rows]
            for gathered, items in zip(self._index_rows.values(), index_rows, strict=True):
                gathered += items
        taken.head, taken.hash = plan.head, plan.hash
        taken.versions |= plan.versions
        taken.by_id |= plan.by_id
        taken.records += plan.records
        taken.rows += plan.rows
        taken.trees += plan.trees
        for _, draft in plan.appended if self._conditions else ():
            self._types.setdefault(draft.stream_id, []).append(draft.type)
        batch.events = events if batch.with_data else [replace(e, data=None) for e in events]
        batch.last_record = plan.records[-1] if plan.records else None

    def _rows_for(self, indexer: Indexer, plan: _Plan) -> list[Item]:
        """Each index gets its own copy of an event, which it may change without harm."""
        copies = [
            replace(
                event,
                data=self._data_of(draft, event.offset) if indexer.needs_data else None,
                meta=draft.new.meta,
            )
            for event, draft in plan.appended
            if indexer.wants(event)
        ]
        return indexer.rows_for(copies)

    def _repeat(self, plan: _Plan, draft: Draft, id: str) -> Event | None:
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

    def _data_of(self, draft: Draft, offset: int) -> object:
        data = decode(draft.new._data)
        event_type = self._log.types.by_name.get(draft.type)
        return (
            data
            if event_type is None
            else event_type._to_instance(data, draft.schema_version, offset)
        )

    def _add(self, plan: _Plan, draft: Draft, with_data: bool) -> Event:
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
        body = (  # the fields of records.Body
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
        plan.appended.append((event, draft))
        if tree is not None:
            plan.trees.append((stream_id, tree))
        if new.id is not None:
            plan.rows.append((streams.id_key(new.id), key))
            plan.by_id[new.id] = event, new._data
        return event

    def flush(self) -> Head | None:
        """Put all that was taken. Returns the new head, if there is one."""
        txn, taken = self._txn, self._taken
        if not taken.records:
            return None
        pieces = find_new(partial(self._log.backend.unsure_pieces, txn), taken.trees)
        if pieces:  # in this order, so that a read from a signal handler finds all that is named
            txn.put(PIECES, list(pieces.items()))
            self._log.keep_pieces(pieces)
            self._log.meter.piece_bytes += sum(map(len, pieces.values()))
        add_run_checksums(taken.records, self._run, lambda offsets: records_at(txn, offsets))
        txn.append(taken.records)
        for indexer, fresh in self._index_rows.items():
            indexer.advance(txn, self._first_head, taken.head, fresh)
        tables.put_rows(txn, taken.rows)
        return Head(
            taken.records[-1], taken.head, taken.hash, self._time, taken.versions, self._run
        )
