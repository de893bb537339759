"""What ``search`` and ``messages`` share: what they look at, and what they could not read."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from eventstore import InvalidInputError, Point, Store
from eventstore_projections._kit.arguments import check_store
from eventstore_projections._kit.malformed import Malformed
from eventstore_projections.kinds import Selection, select


def chosen(
    store: Store, selection: Selection | None, selectors: dict[str, Any]
) -> Selection | None:
    """``None`` is everything."""
    check_store(store)
    if not isinstance(selection, Selection | None):
        raise InvalidInputError('Give a Selection from select(), or a selector: thread="ana:1".')
    named = select(store, **selectors)
    if selection is None and all(value is None for value in selectors.values()):
        return None
    return named | (selection or Selection())


def offset_of(store: Store, point: Point | None) -> int:
    """As the end of a range, an offset may lie past the head."""
    if point is None or (type(point) is int and point > store.head):
        return store.head
    return store.offset_at(point)


class UnreadableCount:
    """Tells the caller of each value that cannot be read, or else warns of them at the end.

    It warns of a malformed event in either case, since the cause may be a bug of ours.
    """

    def __init__(self, listener: Callable[[str], object] | None) -> None:
        self._listener = listener
        self._met: set[int] = set()
        self._malformed: tuple[str, Malformed] | None = None

    def add(self, stream: str, value: bytes) -> None:
        if (key := hash((stream, value))) not in self._met:
            self._met.add(key)
            if isinstance(value, Malformed):
                self._malformed = self._malformed or (stream, value)
            if self._listener is not None:
                self._listener(stream)

    def warn(self) -> None:
        if self._met and self._listener is None:
            warnings.warn(
                f"Left out {len(self._met):,} values that are encrypted, pickled, binary or "
                "malformed.",
                stacklevel=3,
            )
        if self._malformed:
            stream, first = self._malformed
            warnings.warn(
                f"The stream {stream!r:.200} is malformed. Reading it to offset {first.offset} "
                f"gave {first.cause}. Unless it was written by hand, this is a bug in eventstore.",
                RuntimeWarning,
                stacklevel=3,
            )
