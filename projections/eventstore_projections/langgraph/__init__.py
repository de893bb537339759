"""LangGraph's checkpointer and long-term memory, kept in the log."""

from eventstore import MissingExtraError

try:
    import langgraph.checkpoint.base  # noqa: F401
except ImportError as error:
    raise MissingExtraError("eventstore_projections.langgraph", "langgraph") from error

from eventstore_projections.langgraph._memory import EventLogMemoryStore
from eventstore_projections.langgraph._saver import EventLogSaver

__all__ = ["EventLogMemoryStore", "EventLogSaver"]
