"""Conversations, as upkeep and the tools see them."""

from __future__ import annotations

from typing import Any

from eventstore import Store
from eventstore_projections._conversations.conversation import (
    conversation_stream,
    drop_idle_conversations,
)
from eventstore_projections._kit.kind import Kind, Limit, Pruner, Selection, Selector


class ConversationKind(Kind):
    name, plural = "conversation", "conversations"
    roots = ("$conversation",)
    grouped_by = "conversation"
    limits = (
        Limit("conversations_idle_for", "Drop conversations not written for so long.", is_age=True),
    )
    selectors = (Selector("conversation", "A conversation of the OpenAI Agents SDK."),)

    def prune(self, pruner: Pruner, limits: dict[str, Any]) -> None:
        if limits:
            drop_idle_conversations(pruner, limits["conversations_idle_for"])

    def select(self, store: Store, given: dict[str, Any]) -> Selection:
        return Selection([*filter(store.version, [conversation_stream(given["conversation"])])])
