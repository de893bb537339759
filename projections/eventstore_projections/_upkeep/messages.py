"""Every message of every kind, as rows of one table."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from eventstore import Point, Store
from eventstore_projections._kit.malformed import Malformed, is_from_shape
from eventstore_projections._kit.messages import MessageRow, Said, to_row
from eventstore_projections._upkeep.asking import UnreadableCount, chosen, offset_of
from eventstore_projections.kinds import Kind, Selection, reader_of


def messages(
    store: Store,
    selection: Selection | None = None,
    *,
    after: Point = 0,
    until: Point | None = None,
    on_unreadable: Callable[[str], object] | None = None,
    **selectors: Any,
) -> Iterator[MessageRow]:
    """Each message that was ever said, once: a conversation at a time, in the order of saying.

    The arguments are as for ``search``.
    """
    selection = chosen(store, selection, selectors)
    is_in_range = _range_test(store, after, until)
    return _rows(store, selection, is_in_range, UnreadableCount(on_unreadable))


def _range_test(store: Store, after: Point, until: Point | None) -> Callable[[Said], bool]:
    """A time is compared with the message's own, which an import keeps."""
    low, high = offset_of(store, after), offset_of(store, until)

    def is_in_range(said: Said) -> bool:
        is_after = said.time > after if isinstance(after, datetime) else said.offset > low
        if isinstance(until, datetime):
            return is_after and said.time <= until
        return is_after and (until is None or said.offset <= high)

    return is_in_range


def _rows(
    store: Store,
    selection: Selection | None,
    is_in_range: Callable[[Said], bool],
    unreadable: UnreadableCount,
) -> Iterator[MessageRow]:
    selection = Selection(store.streams()) if selection is None else selection
    whole, singles = set(selection.streams), set(selection.offsets)
    partly = {event.stream for event in store.events_at(selection.offsets, data=False)}
    by_kind: dict[Kind, list[str]] = {}
    for stream in sorted(whole | partly):
        by_kind.setdefault(reader_of(stream), []).append(stream)
    for kind, streams in by_kind.items():
        for stream, everything in _said_in(store, kind, streams, unreadable):
            name = kind.name_of(stream)
            for said in filter(is_in_range, everything):
                if stream in whole or said.offset in singles:
                    yield to_row(kind.name, name, said)
    unreadable.warn()


def _said_in(
    store: Store, kind: Kind, streams: list[str], unreadable: UnreadableCount
) -> Iterator[tuple[str, list[Said]]]:
    """If the kind cannot get past a malformed event, all of that stream counts as unreadable."""
    left = dict.fromkeys(streams)
    try:
        for stream, said in kind.messages(store, streams, unreadable.add):
            left.pop(stream, None)
            yield stream, said
    except Exception as error:
        if not is_from_shape(error):
            raise
        for stream in left:
            if len(streams) > 1:  # which of them is at fault?
                yield from _said_in(store, kind, [stream], unreadable)
            else:
                for offset in store.offsets(stream, reverse=True):
                    unreadable.add(stream, Malformed.at(offset, error))
