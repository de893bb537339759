"""Conversation memory for the OpenAI Agents SDK."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast
from uuid import UUID

from eventstore import MissingExtraError, Removal, Store, StoreClosedError
from eventstore.toolkit import Aio, check_name
from eventstore_projections._conversations.conversation import Conversation, conversation_stream
from eventstore_projections._kit.arguments import check_store

try:
    from agents.memory import (
        SessionABC,
        SessionSettings,
        await_session_mutation,
        coerce_session_settings,
        resolve_session_limit,
    )
except ImportError as error:
    raise MissingExtraError("The OpenAI Agents SDK's session", "openai-agents") from error

if TYPE_CHECKING:
    from agents import TResponseInputItem

__all__ = ["EventLogSession"]


class _SessionClosedError(StoreClosedError, RuntimeError):
    """The SDK's own session raises ``RuntimeError``."""


class EventLogSession(SessionABC):
    """The SDK's ``Session``: ``Runner.run(agent, "Hi", session=EventLogSession(store, "ana"))``.

    What is popped or cleared stays in the log, until ``erase``. The ids 7 and "7" are one session.
    """

    def __init__(
        self,
        store: Store,
        session_id: str | int | UUID,
        *,
        session_settings: SessionSettings | dict[str, Any] | None = None,
    ) -> None:
        self._store = check_store(store)
        self.session_id: Any = session_id
        is_spelled_out = isinstance(session_id, int | UUID) and not isinstance(session_id, bool)
        name = (
            str(session_id) if is_spelled_out else check_name(cast(str, session_id), "A session id")
        )
        self.session_settings: SessionSettings | None = coerce_session_settings(
            session_settings or {}
        )
        self.stream = conversation_stream(name)
        self._is_closed = False

    @property
    def _conversation(self) -> Aio:
        if self._is_closed:
            raise _SessionClosedError("The session is closed. Make another to go on with it.")
        return Aio(Conversation(self._store, self.stream))

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The items, oldest first; with a ``limit`` from 0 up, the latest so many."""
        limit = resolve_session_limit(limit, self.session_settings)
        items: list[TResponseInputItem] = await self._conversation.latest(limit)
        return items

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Add all of the items, or none."""
        await await_session_mutation(self._conversation.add(items))

    async def pop_item(self) -> TResponseInputItem | None:
        """Take out the latest item, if there is one."""
        item: TResponseInputItem | None = await await_session_mutation(self._conversation.pop())
        return item

    async def clear_session(self) -> None:
        """Start the conversation afresh."""
        await await_session_mutation(self._conversation.clear())

    async def erase(self, *, reason: str = "request", dry_run: bool = False) -> Removal:
        """Erase the conversation, with all that was ever popped or cleared."""
        return await self._store.aio.erase(self.stream, reason=reason, dry_run=dry_run)

    def close(self) -> None:
        """Refuse further calls. The store stays open, for its other users."""
        self._is_closed = True
