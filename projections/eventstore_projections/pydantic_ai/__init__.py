"""Pydantic AI on the event log."""

from eventstore import MissingExtraError

try:
    import pydantic_ai.conversation_store  # noqa: F401
except ImportError as error:
    raise MissingExtraError("eventstore_projections.pydantic_ai", "pydantic-ai") from error

from eventstore_projections.pydantic_ai._conversations import EventLogConversationStore
from eventstore_projections.pydantic_ai._durability import RecordingDurability

__all__ = ["EventLogConversationStore", "RecordingDurability"]
