"""Pydantic AI's conversation store. Messages are stored in the framework's own JSON form."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationDetails,
    ConversationEntry,
    ConversationRecord,
    ConversationStore,
)
from pydantic_ai.messages import ModelMessagesTypeAdapter

from eventstore import Event, EventStoreError, InvalidInputError, InvalidValueError, Store
from eventstore.toolkit import last_events
from eventstore_projections._conversations import trees
from eventstore_projections._conversations.revisions import (
    IS_NEWS,
    KEY,
    Current,
    Item,
    Revision,
    read,
    record_of,
    records_of,
    revise,
)
from eventstore_projections._conversations.trees import IS_COPY, PARENT, SCOPE, tree_stream
from eventstore_projections._kit.arguments import as_stored, check_limit, check_store

_RECORD = TypeAdapter(ConversationRecord)
_DETAILS = ("title", "metadata")

_Fields = dict[str, Any]


class _MissingEntryError(EventStoreError, LookupError):
    pass


class EventLogConversationStore(ConversationStore):
    """Pydantic AI's ``ConversationStore``. ``delete`` erases a conversation, but not its forks."""

    def __init__(self, store: Store) -> None:
        self._store = check_store(store)
        if not store.readonly:
            store.register(trees.TREES)

    async def read_record(self, conversation_id: str) -> ConversationRecord | None:
        """The conversation's record, or ``None``."""
        store, stream = self._store, tree_stream(conversation_id)
        return await read(
            store,
            lambda: record_of(store, store.last(stream)),
            lambda saved: None if saved is None else _to_record(saved.data),
        )

    async def read_records(
        self, *, scope: str | None = None, limit: int | None = None
    ) -> Sequence[ConversationRecord]:
        """The latest saved first. With a ``scope``, no other's records are read."""
        store, limit = self._store, check_limit(limit)

        def find() -> list[Event]:
            if scope is None:
                return records_of(store, store.latest(f"{trees.ROOT}/"))
            lasts = last_events(store, trees.streams_once_in(store, scope)).values()
            return [saved for saved in records_of(store, lasts) if saved.data[SCOPE] == scope]

        def latest(saved: list[Event]) -> list[ConversationRecord]:
            saved.sort(key=lambda it: (datetime.fromisoformat(it.data["updated_at"]), it.offset))
            return [_to_record(it.data) for it in saved[::-1][:limit]]

        return await read(store, find, latest)

    async def write_record(
        self,
        record: ConversationRecord,
        *,
        new_entries: Sequence[ConversationEntry] = (),
        expected_revision: str | None,
    ) -> None:
        """Store the record and the entries in one commit, or raise ``ConversationConflict``."""
        id = record.conversation_id

        def plan(current: Current) -> Revision:
            before = current.record.data if current.record else {}
            if before.get("revision") != expected_revision:
                raise ConversationConflict(id)
            fields = _to_fields(record) | {n: before[n] for n in _DETAILS if n in before}
            items = [*self._copies(current, record, new_entries), *_to_items(new_entries)]
            return _revision(before, fields)._replace(items=current.unseen(items))

        await revise(self._store, tree_stream(id), plan)

    def _copies(
        self, current: Current, record: ConversationRecord, new: Sequence[ConversationEntry]
    ) -> Iterator[Item]:
        """The entries that a write builds on, where only another conversation has them."""
        before = current.record.data if current.record else {}
        here = {None, before.get("head_id"), *before.get("branches", ()), *(it.id for it in new)}
        for needed in (*(entry.parent_id for entry in new), record.head_id, *record.branches):
            if needed is None or needed in here or needed in current.keys:
                continue
            if (line := trees.history(self._store, needed)) is None:
                raise ConversationConflict(record.conversation_id)
            for event in line:
                if (key := event.meta[KEY]) not in current.keys:
                    yield Item(event.data, key, _link(event.meta.get(PARENT)) | {IS_COPY: True})

    async def write_details(
        self,
        conversation_id: str,
        details: ConversationDetails,
        *,
        expected_revision: str,
        expected: ConversationDetails | None = None,
    ) -> ConversationRecord:
        """Change the title or the metadata, if the record is as expected."""
        conditions = {"revision": expected_revision, **(expected or {})}
        if unknown := {*details, *(expected or {})}.difference(_DETAILS):
            raise NotImplementedError(f"A conversation's {min(unknown)} cannot be updated.")
        written: list[ConversationRecord] = []

        def plan(current: Current) -> Revision:
            before = current.record.data if current.record else None
            if before is None or any(before[name] != it for name, it in conditions.items()):
                raise ConversationConflict(conversation_id)
            fields = _to_fields(replace(_to_record(before), **details))
            written.append(_to_record(fields))
            return _revision(before, fields)

        await revise(self._store, tree_stream(conversation_id), plan)
        return written[-1]

    async def delete_record(self, conversation_id: str, *, expected_revision: str) -> None:
        """Erase the conversation, with the branches that it left."""
        store, stream = self._store, tree_stream(conversation_id)

        def erase() -> None:
            saved = record_of(store, store.last(stream))
            if saved is None or saved.data["revision"] != expected_revision:
                raise ConversationConflict(conversation_id)
            store.erase(stream, reason="delete")

        await store.aio.atomically(erase)

    async def read_entry(self, entry_id: str) -> ConversationEntry:
        """Raises a ``LookupError`` if no conversation has it."""
        return (await self.read_history(entry_id, limit=1))[0]

    async def read_history(
        self, head_id: str | None, *, limit: int | None = None
    ) -> list[ConversationEntry]:
        """The entries up to this one, or the last so many, without reading those before."""
        if check_limit(limit) == 0 or head_id is None:
            return []

        def entries(line: list[Event] | None) -> list[ConversationEntry]:
            if line is None:
                raise _MissingEntryError(
                    f"The entry {head_id!r:.200} or one before it is not in the store. "
                    "If it was erased by its offset, delete its conversation."
                )
            return _to_entries(line)

        return await read(self._store, lambda: trees.history(self._store, head_id, limit), entries)


def _revision(before: _Fields, fields: _Fields) -> Revision:
    meta = {} if fields[SCOPE] is None else {SCOPE: fields[SCOPE]}
    if any(fields[name] != before.get(name) for name in (SCOPE, *_DETAILS)):
        meta[IS_NEWS] = True
    return Revision(fields, meta=meta)


def _link(parent: str | None) -> _Fields:
    return {} if parent is None else {PARENT: parent}


def _to_items(entries: Sequence[ConversationEntry]) -> list[Item]:
    if any(entry.kind != "message" for entry in entries):
        raise InvalidInputError("Only entries that hold a message can be stored.")
    messages = _dumped(ModelMessagesTypeAdapter, [entry.message for entry in entries])
    return [Item(m, it.id, _link(it.parent_id)) for it, m in zip(entries, messages, strict=True)]


def _to_entries(events: list[Event]) -> list[ConversationEntry]:
    messages = ModelMessagesTypeAdapter.validate_json(json.dumps([it.data for it in events]))
    return [
        ConversationEntry(id=event.meta[KEY], parent_id=event.meta.get(PARENT), message=message)
        for event, message in zip(events, messages, strict=True)
    ]


def _to_fields(record: ConversationRecord) -> _Fields:
    """The metadata is the app's own, so it keeps its types."""
    fields: _Fields = _dumped(_RECORD, replace(record, metadata=None))
    return fields | {"metadata": as_stored(record.metadata)}


def _to_record(fields: _Fields) -> ConversationRecord:
    record = _RECORD.validate_json(json.dumps(fields | {"metadata": None}))
    return replace(record, metadata=fields["metadata"])


def _dumped(adapter: TypeAdapter[Any], value: Any) -> Any:
    """What could not be loaded again is refused now."""
    try:
        text = adapter.dump_json(value)
        adapter.validate_json(text)
    except ValueError as error:
        raise InvalidValueError(f"The conversation cannot be stored: {error}") from error
    return json.loads(text)
