"""A fork begins with copies of its source's calls, so either can be removed without the other.

The copies may be too many for one commit. So the first event says how many there are, and a fork
that has fewer is refused by all but ``fork``, which goes on copying. That event names the source
by an offset, so nothing is left of an erased source's id.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from eventstore import Event, Index, IndexKey, InvalidInputError, NewEvent, Store, stream_parts
from eventstore.toolkit import Condition, Lock, Steps, append_if, check_count, stepwise
from eventstore_projections._errors import StateError
from eventstore_projections._recordings.journal import CALLED, FORKED, PREFIX, RELEASED, Journal

_COMMIT_BYTES = 16_000_000


class Forks(Index):
    """By the first offset of the recording that each was made from."""

    name = "$recording-forks"
    prefixes = (PREFIX,)
    types = (FORKED,)
    needs_data = False

    def rows(self, event: Event) -> Iterable[tuple[IndexKey, Any]]:
        yield (event.meta["source"],), None


def source_of(store: Store, first: Event) -> str | None:
    offsets = [first.meta["source"]] if first.type == FORKED else []
    return next((stream_parts(it.stream)[0] for it in store.events_at(offsets, data=False)), None)


class _Copy(NamedTuple):
    original: Event
    type: str
    meta: dict[str, Any]


def _plan(source: Journal, before: int) -> list[_Copy]:
    """A call that a later one was made in is copied without its end, and so runs again."""
    if check_count(before, "before", least=1) > (last := max(source.calls, default=0)) + 1:
        raise InvalidInputError(
            f"The recording {source.id!r:.200} has {last:,} calls, so before is {last + 1} at most."
        )
    reopened: set[int | None] = set()
    for entry in reversed(source.calls.values()):
        if entry.number >= before or entry.number in reopened:
            reopened |= {entry.parent, entry.began.meta.get("within")}
    went_on_at = source.went_on_at(source.calls.values())
    left_out = (it.began.offset for it in source.calls.values() if it.number >= before)
    parted_at = min(left_out, default=source.last.offset)
    copies: list[_Copy] = []
    for entry in source.calls.values():
        if entry.number >= before:
            break
        flags = {"optional": entry.is_optional, "cleanup": entry.is_cleanup}
        meta = entry.began.meta | {name: True for name, is_set in flags.items() if is_set}
        if is_reopened := entry.number in reopened:
            meta["key"] = os.urandom(16).hex()
        copies.append(_Copy(entry.began, CALLED, meta))
        if entry.ended and not is_reopened:
            mark = "fatal" if entry.is_fatal else "handled"
            is_marked = entry.is_fatal or (entry.has_broken_off and entry.end_offset < went_on_at)
            marks = {mark: True} if is_marked else {}
            if entry.is_stream and entry.end_offset > parted_at:
                marks["unordered"] = True  # its reader's next calls are put after this end
            copies.append(_Copy(entry.ended, entry.ended.type, entry.ended.meta | marks))
            if entry.missed:
                copies.append(_Copy(entry.missed, entry.missed.type, entry.missed.meta))
        if is_reopened or entry.is_released:
            copies.append(_Copy(entry.ended or entry.began, RELEASED, {"call": entry.number}))
    return sorted(copies, key=lambda copy: copy.original.offset)


@stepwise
def copy_calls(source: Journal, stream: str, before: int, lock: Lock) -> Steps[None]:
    store, copies = source.store, _plan(source, before)
    meta = {"source": source.first.offset, "before": before, "copies": len(copies)}
    meta["until"] = source.last.offset
    events: list[NewEvent] = []
    if version := store.version(stream):
        if not meta.items() <= Journal(store, stream).first.meta.items():
            raise StateError(
                f"The fork {stream_parts(stream)[0]!r:.200} was left half made, and its source has "
                "changed since. Erase it, and fork again."
            )
    else:
        events.append(NewEvent(stream, FORKED, meta=meta))
    size = 0
    for event in _events(source, stream, copies[max(version - 1, 0) :]):
        if size > _COMMIT_BYTES:
            yield from append_if(store, events, Condition(stream, version, None, lock=lock))
            version, events, size = version + len(events), [], 0
        events.append(event)
        size += event.size_bytes
    yield from append_if(store, events, Condition(stream, version, None, lock=lock))


def _events(source: Journal, stream: str, copies: list[_Copy]) -> Iterator[NewEvent]:
    wanted = [copy.original.offset for copy in copies if copy.type != RELEASED]
    originals = source.store.events_at(wanted)
    for copy in copies:
        if copy.type == RELEASED:
            yield NewEvent(stream, RELEASED, meta=copy.meta)
        elif (whole := next(originals, None)) and whole.offset == copy.original.offset:
            yield NewEvent(stream, copy.type, whole.data, meta=copy.meta)
        else:
            raise source.removed()
