"""The Claude Agent SDK's transcripts.

    $claude/<project>/<session>              an item is an entry; the record is the SDK's summary
    $claude/<project>/<session>/<subpath>    a sub-agent's entries

Entries name their parents, and the conversation is the line that leads to the latest. An answer is
written as one entry for each of its blocks, all with the answer's id and usage. The result of each
tool call hangs from that call's entry, so with parallel calls some lie beside the line.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from eventstore import Event, Store, stream_name, stream_parts
from eventstore_projections._conversations.conversation import ADDED, CLEARED
from eventstore_projections._conversations.revisions import KEY, items_of
from eventstore_projections._kit.chat_dicts import Fields, fields_of
from eventstore_projections._kit.messages import Said, Status, read_messages

ROOT = "$claude"


def transcript_stream(*parts: str) -> str:
    return stream_name(ROOT[1:], *parts)


def main_of(stream: str) -> str:
    return "/".join(stream.split("/")[:3])


def last_write(store: Store, last: Event) -> Event:
    """To the session or any of its sub-agents."""
    main = main_of(last.stream)
    lasts = [store.last(main, data=False), *store.latest(f"{main}/", data=False)]
    written = (event for event in lasts if event and event.type != CLEARED)
    return max(written, key=lambda event: event.offset, default=last)


def said_in_transcript(store: Store, stream: str) -> Iterator[Said]:
    events = [*store.read(stream, types=ADDED)]
    held = {event.offset for event in items_of(store, stream, data=False)}
    statuses = _statuses([event for event in events if event.offset in held])
    last_of_answer = {_answer_id(event): event.offset for event in events}
    node = next(iter(stream_parts(stream)[2:]), None)
    for event in events:
        status = statuses.get(event.offset, "removed")
        if event.offset in held and (node or _entry(event).get("isSidechain")):
            status = "subagent"
        answer = _answer_id(event)
        for message in read_messages(event.data):
            if answer and last_of_answer[answer] != event.offset:
                message = replace(message, input_tokens=0, output_tokens=0)
            yield Said(message, event.offset, _time_of(event), status, node=node)


def _statuses(events: list[Event]) -> dict[int, Status]:
    """What came before the line's start was summarized away."""
    by_key = {event.meta[KEY]: event for event in events if KEY in event.meta}

    def parent_of(event: Event) -> Event | None:
        return by_key.get(str(_entry(event).get("parentUuid")))

    line: dict[int, Event] = {}
    step = next(filter(_may_end_the_line, reversed(events)), None)
    while step is not None and step.offset not in line:
        line[step.offset], step = step, parent_of(step)
    answers, start = {*filter(None, map(_answer_id, line.values()))}, min(line, default=0)
    statuses: dict[int, Status] = {}
    for event in events:
        owner = parent_of(event) if _is_result(event) else event
        if event.offset in line or (owner and _answer_id(owner) in answers):
            statuses[event.offset] = "current"
        else:
            statuses[event.offset] = "abandoned" if event.offset > start else "removed"
    return statuses


def _entry(event: Event) -> Fields:
    return fields_of(event.data)


def _may_end_the_line(event: Event) -> bool:
    entry = _entry(event)
    is_aside = entry.get("isSidechain") or entry.get("teamName")
    return entry.get("type") in ("user", "assistant") and not is_aside


def _answer_id(event: Event) -> str | None:
    id = fields_of(_entry(event).get("message")).get("id")
    return id if isinstance(id, str) and _entry(event).get("type") == "assistant" else None


def _is_result(event: Event) -> bool:
    return any(message.role == "tool" for message in read_messages(event.data))


def _time_of(event: Event) -> datetime:
    """Entries arrive a turn at a time, or by an import long after."""
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        if (time := datetime.fromisoformat(_entry(event)["timestamp"])).tzinfo:
            return time.astimezone(UTC)
    return event.time
