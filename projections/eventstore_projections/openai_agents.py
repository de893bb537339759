"""Conversation memory for the OpenAI Agents SDK."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from eventstore import MissingExtraError, Store
from eventstore.toolkit import Aio, check_name
from eventstore_projections._conversations.conversation import Conversation, conversation_stream
from eventstore_projections._kit.arguments import check_store

try:
    from agents.memory import (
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


class EventLogSession:
    """The SDK's ``Session``: ``Runner.run(agent, "Hi", session=EventLogSession(store, "ana"))``.

    What is popped or cleared stays in the log, until ``store.erase(session.stream)``.
    """

    def __init__(
        self,
        store: Store,
        session_id: str,
        *,
        session_settings: SessionSettings | dict[str, Any] | None = None,
    ) -> None:
        check_store(store)
        self.session_id = check_name(session_id, "A session id")
        self.session_settings: SessionSettings | None = coerce_session_settings(
            session_settings or {}
        )
        self.stream = conversation_stream(session_id)
        self._conversation = Aio(Conversation(store, self.stream))

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The items, oldest first; with a ``limit``, the latest so many."""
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
