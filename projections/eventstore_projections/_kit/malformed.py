"""Going on past an event that is not as its kind writes them.

Any program may append to our streams, and one odd event must not stop an audit of the whole store.
No list of checks would foresee every oddity, so an event counts as malformed if reading it fails.
A bug of ours would look the same. So the error is kept, and ``UnreadableCount`` always warns of it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from eventstore import Event, EventStoreError

T = TypeVar("T")

OnUnreadable = Callable[[str, bytes], object]
"""Is given a stream, and a value in it that cannot be read."""


class Malformed(bytes):
    """Stands for an event among the unreadable values. Equal ones are the same event."""

    offset: int
    cause: str

    @classmethod
    def at(cls, offset: int, error: Exception) -> Malformed:
        found = cls(b"event %d" % offset)
        found.offset, found.cause = offset, f"{error!r:.200}"
        return found


def is_from_shape(error: Exception) -> bool:
    """Whether data of another shape can cause it. Trouble with the store is no such error."""
    kinds = LookupError, TypeError, ValueError, AttributeError, ArithmeticError
    return isinstance(error, kinds) and not isinstance(error, EventStoreError)


def unless_malformed(
    read: Callable[[Event], T], event: Event, on_unreadable: OnUnreadable
) -> T | None:
    """``read(event)``; or ``None``, once ``on_unreadable`` has been told."""
    try:
        return read(event)
    except Exception as error:
        if not is_from_shape(error):
            raise
        on_unreadable(event.stream, Malformed.at(event.offset, error))
        return None
