"""The timeline: a sample of the log's activity, and the marks on it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import islice, pairwise

from eventstore import Store
from eventstore.toolkit import EXTRACT_STREAM, REMOVALS_STREAM
from eventstore_projections import Sessions
from eventstore_projections.kinds import all_kinds
from eventstore_tools.ui._changes import KEY_PREFIX
from eventstore_tools.ui._commands import program, shell_path
from eventstore_tools.ui._events import header_of, kind_name
from eventstore_tools.ui._query import Query
from eventstore_tools.ui._values import Json

_BARS, _SAMPLES_PER_BAR, _MARKS = 200, 4, 200
_TASK_CHARACTERS = 200


def about(store: Store, query: Query) -> Json:
    """What the page polls."""
    removal = next(store.offsets(REMOVALS_STREAM, reverse=True), 0)
    kinds = [(kind.name, kind.plural.capitalize()) for kind in all_kinds()]
    return {
        "location": shell_path(store.location),
        "program": program(store),
        "head": store.head,
        "removal": removal,
        "is_extract": bool(store.version(EXTRACT_STREAM)),
        "kinds": kinds,
    }


def point(store: Store, query: Query) -> Json:
    offset = query.offset()
    event = next(store.events_at([offset] if offset else [], data=False), None)
    time = store.time_at(offset) if offset else None
    return {"offset": offset, "time": time, "event": event and header_of(event)}


def timeline(store: Store, query: Query) -> Json:
    """Of the events past ``low``, up to ``high``."""
    high = min(query.number("high", store.head), store.head)
    low = min(query.number("low"), high)
    count = min(_BARS, high - low)
    edges = [low + (high - low) * n // count for n in range(count + 1)] if count else []
    kept = [c for c in store.checkpoints() if low <= c.offset <= high][-_MARKS:]
    return {
        "low": low,
        "high": high,
        "bars": [_bar(store, after, until) for after, until in pairwise(edges)],
        "checkpoints": [{"id": c.id, "offset": c.offset} for c in kept],
        "sessions": [*islice(_sessions(store, low, high), _MARKS)],
    }


def _bar(store: Store, after: int, until: int) -> Json:
    """A bar without a kind is one whose events have been removed."""
    stride = -(-(until - after) // _SAMPLES_PER_BAR)
    sample = list(store.events_at(range(until, after, -stride), data=False))
    kinds = Counter(kind_name(event.stream) for event in sample).most_common(1)
    return {
        "after": after,
        "until": until,
        "time": store.time_at(until),
        "kind": kinds[0][0] if kinds else None,
        "size_bytes": max((event.size_bytes for event in sample), default=0),
    }


def _sessions(store: Store, low: int, high: int) -> Iterator[Json]:
    """Each span from an opening to its end, newest first."""
    for it in Sessions(store).spans(low, high, among_last=10 * _MARKS):
        result = it.result and it.result[:_TASK_CHARACTERS]
        yield it._asdict() | {"task": it.task[:_TASK_CHARACTERS], "result": result}


def restores(store: Store, query: Query) -> list[dict[str, int]]:
    """No index lists restores, so the page has the log searched for them a stretch at a time."""
    after, until = query.number("after"), query.number("until")
    found: list[dict[str, int]] = []
    previous = after  # not always the offset before: one of a restore's keys may have been erased
    for event in store.read(after=after, until=until, data=False):
        source = event.meta.get("restored_from")
        if type(source) is int and event.stream.startswith(KEY_PREFIX):
            if found and found[-1] == {"source": source, "offset": previous}:
                found.pop()
            found.append({"source": source, "offset": event.offset})
        previous = event.offset
    return found[-_MARKS:]
