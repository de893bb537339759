"""Conversations, as upkeep and the tools see them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from eventstore import Store
from eventstore_projections._conversations.conversation import (
    Conversation,
    conversation_stream,
    drop_idle_conversations,
)
from eventstore_projections._kit.kind import Kind, Limit, Pruner, Selection, Selector
from eventstore_projections._kit.messages import Said, Status, read_messages


class ConversationKind(Kind):
    name, plural = "conversation", "conversations"
    roots = ("$conversation",)
    grouped_by = "conversation"
    limits = (
        Limit("conversations_idle_for", "Drop conversations not written for so long.", is_age=True),
    )
    selectors = (Selector("conversation", "A conversation of the OpenAI Agents SDK."),)
    has_versions = False

    def prune(self, pruner: Pruner, limits: dict[str, Any]) -> None:
        if limits:
            drop_idle_conversations(pruner, limits["conversations_idle_for"])

    def select(self, store: Store, given: dict[str, Any]) -> Selection:
        return Selection([*filter(store.version, [conversation_stream(given["conversation"])])])

    def messages(
        self, store: Store, streams: list[str], on_unreadable: Callable[[str, bytes], object]
    ) -> Iterator[tuple[str, list[Said]]]:
        for stream in streams:
            yield stream, [*_said_in(store, stream)]


def _said_in(store: Store, stream: str) -> Iterator[Said]:
    events = list(store.read(stream))
    held = {event.offset for event in Conversation(store, stream).newest_first()}
    for event in events:
        status: Status = "current" if event.offset in held else "removed"
        for message in read_messages(event.data):
            yield Said(message, event.offset, event.time, status)
