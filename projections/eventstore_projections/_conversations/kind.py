"""Conversations, as upkeep and the tools see them."""

from __future__ import annotations

from typing import Any

from eventstore import Store
from eventstore_projections._conversations.conversation import conversation_stream
from eventstore_projections._kit.kind import Kind, Selection, Selector


class ConversationKind(Kind):
    name, plural = "conversation", "conversations"
    roots = ("$conversation",)
    grouped_by = "conversation"
    selectors = (Selector("conversation", "A conversation of the OpenAI Agents SDK."),)

    def select(self, store: Store, given: dict[str, Any]) -> Selection:
        return Selection([*filter(store.version, [conversation_stream(given["conversation"])])])
