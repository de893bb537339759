"""Session storage for the Claude Agent SDK."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from eventstore import Event, InvalidInputError, MissingExtraError, Store, stream_parts
from eventstore_projections._conversations.revisions import (
    Current,
    Item,
    Revision,
    in_turn,
    items_of,
    read,
    records_of,
    revise,
)
from eventstore_projections._conversations.transcripts import main_of, transcript_stream
from eventstore_projections._kit.arguments import check_store

try:
    from claude_agent_sdk import (
        SessionKey,
        SessionListSubkeysKey,
        SessionStore,
        SessionStoreEntry,
        SessionStoreListEntry,
        SessionSummaryEntry,
        fold_session_summary,
    )
except ImportError as error:
    raise MissingExtraError("The Claude Agent SDK's session store", "claude-agent-sdk") from error

__all__ = ["EventLogSessionStore"]


class EventLogSessionStore(SessionStore):
    """The SDK's ``SessionStore``: ``ClaudeAgentOptions(session_store=EventLogSessionStore(s))``."""

    def __init__(self, store: Store) -> None:
        self._store = check_store(store)

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        """Add all of the entries, or none. One whose ``uuid`` the transcript has is left out."""
        stream = _stream_of(key)
        if not isinstance(entries, list | tuple) or not all(isinstance(e, dict) for e in entries):
            raise InvalidInputError("entries must be a list of dicts.")
        items = [Item(entry, _uuid_of(entry)) for entry in entries]

        def plan(current: Current) -> Revision | None:
            if not (fresh := current.unseen(items)):
                return None
            if stream != main_of(stream):
                return Revision(None, fresh)
            before = _summary_of(current.record) if current.record else None
            summary = fold_session_summary(before, key, [item.data for item in fresh])
            return Revision(summary["data"], fresh)

        await in_turn(self._store, main_of(stream), lambda: revise(self._store, stream, plan))

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        """The entries in order, or ``None`` if there are none."""
        store, stream = self._store, _stream_of(key)
        return await read(
            store,
            lambda: [event.data for event in items_of(store, stream)],
            lambda entries: entries[::-1] or None,
        )

    async def list_sessions(self, project_key: str) -> list[SessionStoreListEntry]:
        """The latest first."""
        summaries = await self.list_session_summaries(project_key)
        return [{"session_id": it["session_id"], "mtime": it["mtime"]} for it in summaries]

    async def list_session_summaries(self, project_key: str) -> list[SessionSummaryEntry]:
        """The latest first. No transcript is read."""
        records = await self._records(transcript_stream(project_key))
        records.sort(key=lambda record: -record.offset)
        return [_summary_of(it) for it in records if it.stream == main_of(it.stream)]

    async def list_subkeys(self, key: SessionListSubkeysKey) -> list[str]:
        """The subpaths of the session's sub-agents."""
        records = await self._records(main_of(_stream_of(key)))
        return [stream_parts(record.stream)[2] for record in records]

    async def delete(self, key: SessionKey) -> None:
        """Erase a sub-agent's transcript, or a session's with all of those."""
        store, stream = self._store, _stream_of(key)

        def erase() -> None:
            store.erase(stream, *store.streams(f"{stream}/"), reason="delete")

        await in_turn(store, main_of(stream), lambda: store.aio.atomically(erase))

    async def _records(self, parent: str) -> list[Event]:
        store = self._store
        return await read(store, lambda: records_of(store, store.latest(f"{parent}/")), list)


def _stream_of(key: Mapping[str, Any]) -> str:
    if not isinstance(key, Mapping) or not {"project_key", "session_id"} <= key.keys():
        raise InvalidInputError(f"A key has a project_key and a session_id, unlike {key!r:.200}.")
    parts = [key["project_key"], key["session_id"]]
    if (subpath := key.get("subpath")) == "":
        raise InvalidInputError("A subpath cannot be empty. Leave it out for the main transcript.")
    return transcript_stream(*parts, *([] if subpath is None else [subpath]))


def _uuid_of(entry: SessionStoreEntry) -> str | None:
    return uuid if isinstance(uuid := entry.get("uuid"), str) and uuid else None


def _summary_of(record: Event) -> SessionSummaryEntry:
    mtime = int(record.time.timestamp() * 1000)
    return {"session_id": stream_parts(record.stream)[1], "mtime": mtime, "data": record.data}
