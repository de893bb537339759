"""For writing a projection as ours are written. A program that only uses them needs none of it."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from eventstore._aio import Aio
from eventstore._arguments import check_count, parse_time, to_seconds
from eventstore._cache import CacheSection
from eventstore._diagnostics import diagnose
from eventstore._format.jsonable import to_jsonable
from eventstore._format.names import (
    CHECKPOINTS_STREAM,
    REMOVALS_STREAM,
    RESERVED_PREFIX,
    check_name,
)
from eventstore._format.values import is_identical
from eventstore._os.files import replace_file
from eventstore._os.identity import is_alive, this_process
from eventstore._os.locks import temporary_lock
from eventstore._os.process import after_fork, at_exit
from eventstore._os.scheduler import Task
from eventstore._store import Store

__all__ = [
    "CHECKPOINTS_STREAM",
    "REMOVALS_STREAM",
    "RESERVED_PREFIX",
    "Aio",
    "CacheSection",
    "Task",
    "after_fork",
    "at_exit",
    "background_task",
    "cache_section",
    "check_count",
    "check_name",
    "diagnose",
    "is_alive",
    "is_identical",
    "parse_time",
    "replace_file",
    "store_local",
    "temporary_lock",
    "this_process",
    "to_jsonable",
    "to_seconds",
]

T = TypeVar("T")


def store_local(store: Store, key: Hashable, make: Callable[[], T]) -> T:
    """The one object that an open store has under ``key``, made when it is first asked for.

    A program may make a saver or a cache for each request, and they should share what they know.
    """
    found: T = store._locals.get(key) or store._locals.setdefault(key, make())
    return found


def cache_section(store: Store) -> CacheSection[Any]:
    """A new section of a store's cache, within the store's ``cache_bytes``."""
    return CacheSection(store._cache)


def background_task(store: Store, method: Callable[[], object], seconds: float) -> Task:
    """A task for a bound method that works on ``store``. Closing the store ends it."""
    task = Task(method, seconds)
    store._tasks[task] = None
    return task
