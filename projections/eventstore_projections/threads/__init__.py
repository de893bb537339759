"""LangGraph threads as the log holds them. None of this needs LangGraph or the graph's classes."""

from eventstore_projections.threads._history import ChannelChange, Step, ThreadState
from eventstore_projections.threads._threads import (
    Thread,
    ThreadNotFoundError,
    Threads,
    ThreadUsage,
)

__all__ = [
    "ChannelChange",
    "Step",
    "Thread",
    "ThreadNotFoundError",
    "ThreadState",
    "ThreadUsage",
    "Threads",
]
