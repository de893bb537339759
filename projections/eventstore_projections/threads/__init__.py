"""LangGraph threads as the log holds them. None of this needs LangGraph or the graph's classes."""

from eventstore_projections.threads._history import ChannelChange, Step, ThreadState
from eventstore_projections.threads._sqlite import (
    SkippedRow,
    SqliteImport,
    check_sqlite,
    import_sqlite,
)
from eventstore_projections.threads._status import Halt
from eventstore_projections.threads._threads import Thread, ThreadNotFoundError, Threads
from eventstore_projections.threads._usage import ThreadUsage

__all__ = [
    "ChannelChange",
    "Halt",
    "SkippedRow",
    "SqliteImport",
    "Step",
    "Thread",
    "ThreadNotFoundError",
    "ThreadState",
    "ThreadUsage",
    "Threads",
    "check_sqlite",
    "import_sqlite",
]
