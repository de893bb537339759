"""The conversations of frameworks other than LangGraph. A conversation's ``id`` is its stream."""

from __future__ import annotations

from collections import Counter
from typing import Any

from eventstore import Event, Store, stream_parts
from eventstore.toolkit import read_together
from eventstore_projections import MessageRow, read_messages
from eventstore_projections.kinds import kind_of
from eventstore_tools.ui import _messages as messages
from eventstore_tools.ui import _values as values
from eventstore_tools.ui._absence import has_lost_events
from eventstore_tools.ui._query import NotFoundError, Query, check_page, widened
from eventstore_tools.ui._values import Json

_CONVERSATIONS, _MESSAGES, _SUBAGENTS = 50, 100, 50
_CLAUDE = "$claude"
_FRAMEWORKS = {
    "$conversation": "OpenAI Agents SDK",
    "$pydantic-ai": "Pydantic AI",
    "$adk": "Google ADK",
    _CLAUDE: "Claude Agent SDK",
}


def conversations(store: Store, query: Query) -> Json:
    """The latest written first. Only those on the page are read."""
    wanted = query.text("find").casefold()
    lasts = read_together(
        store, lambda: [it for root in _FRAMEWORKS for it in store.latest(f"{root}/", data=False)]
    )
    streams = {last.stream for last in lasts}
    listed = (
        last
        for last in sorted(lasts, key=lambda last: -last.offset)
        if _parent_of(last.stream) not in streams and wanted in _name_of(last.stream).casefold()
    )
    page, next_start = query.page(listed, _CONVERSATIONS)
    return {"conversations": [_summary(store, last) for last in page], "next": next_start}


def _name_of(stream: str) -> str:
    kind = kind_of(stream)
    return kind.name_of(stream) if kind else stream


def _parent_of(stream: str) -> str | None:
    """The session's transcript, if this is that of one of its sub-agents."""
    is_subagent = stream.startswith(f"{_CLAUDE}/") and len(stream_parts(stream)) == 3
    return stream.rpartition("/")[0] if is_subagent else None


def _summary(store: Store, last: Event) -> Json:
    spoken = messages.spoken_in_stream(store, last.stream)
    return spoken.totals() | {
        "id": last.stream,
        "name": _name_of(last.stream),
        "framework": _FRAMEWORKS[last.stream.partition("/")[0]],
        "opening": messages.opening_words(spoken.rows),
        "count": len(spoken.rows),
        "updated": last.time,
    }


def conversation(store: Store, query: Query) -> Json:
    """What was said up to the point, paged from its end; or the page that has an ``event``."""
    stream, offset, at = query.text("id"), query.number("event"), query.offset()
    last = store.last(stream, data=False) if stream.partition("/")[0] in _FRAMEWORKS else None
    if last is None:
        raise NotFoundError(f"There is no conversation {stream!r:.200}.")
    spoken = messages.spoken_in_stream(store, stream).until(at)
    rows, skipped = spoken.rows, query.number("start")
    if offset and not query.text("start"):
        later = min(sum(row.offset > offset for row in rows), max(len(rows) - 1, 0))
        skipped = later - later % _MESSAGES
    check_page(skipped, skipped < len(rows))
    end = len(rows) - skipped
    start = max(end - _MESSAGES, 0)
    parts, most = _parts(store, stream), widened(_SUBAGENTS) + 1
    return _summary(store, last) | {
        **spoken.totals(),
        "has_lost": has_lost_events(store, stream, at),
        "messages": _shown(store, rows, start, end),
        "start": skipped,
        "next": skipped + _MESSAGES if start else None,
        "parts": parts[:most],
        "more_parts": len(parts[most:]),
    }


def _shown(store: Store, rows: list[MessageRow], start: int, end: int) -> list[Json]:
    """A row lacks what is not text, so its event is read again."""
    events = store.events_at(sorted({row.offset for row in rows[start:end]}))
    said = {event.offset: read_messages(event.data) for event in events}
    earlier, shown = Counter(row.offset for row in rows[:start]), []
    for row in rows[start:end]:
        position = earlier[row.offset]
        earlier[row.offset] += 1
        if row.offset in said:  # or it has just been erased
            place = {"offset": row.offset, "status": row.status, "node": row.node}
            shown.append(messages.readable(said[row.offset][position], [position]) | place)
    return shown


def _parts(store: Store, stream: str) -> list[Json]:
    """A session's transcripts, if it has sub-agents."""
    main = _parent_of(stream) or stream
    others = store.streams(f"{main}/") if main.startswith(f"{_CLAUDE}/") else []
    parts = [{"id": it, "name": values.label(stream_parts(it)[-1])} for it in others]
    return [{"id": main, "name": "Main"}, *parts] if parts else []


def value(store: Store, query: Query) -> Json:
    """A page of a part of the messages in an event."""
    event = values.event_at(store, query.number("offset"))
    root: list[Any] = [messages.parts_of(message) for message in read_messages(event.data)]
    return values.page(values.descend(root, query.path()), query.number("start"))
