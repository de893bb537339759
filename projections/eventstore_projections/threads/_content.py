"""What a thread's event holds, without LangGraph's bookkeeping. Its data may lack old items."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from eventstore import Event, Store
from eventstore_projections.threads._events import (
    CHECKPOINT,
    DELTA_COUNTERS,
    EXPIRED,
    IMPORTED,
    WRITES,
    Value,
    writes_in,
)
from eventstore_projections.threads._plain import readable

_OF_THE_STEP = frozenset({"source", "step", "parents", DELTA_COUNTERS})
_TRIGGERS = ("branch:", "start:", "join:", "__no_writes__")
_EXTRA, _CHANNELS = 4, 5  # in a checkpoint's data, whose values follow


def content_of(store: Store, event: Event) -> tuple[Any, Any]:
    """Its values by channel, and its metadata."""
    if event.type not in (CHECKPOINT, WRITES, EXPIRED, IMPORTED):  # not ours
        return event.data, event.meta
    values: dict[str, Any] = {}
    metadata = {"session": event.meta["session"]} if "session" in event.meta else {}
    event = with_names(store, event)
    for channel, value in stored_values(event):
        while channel in values:  # a task may write to one channel twice
            channel += " "
        values[channel] = readable(value)
    if event.type == CHECKPOINT and event.data:
        metadata |= {k: it for k, it in event.meta["metadata"].items() if k not in _OF_THE_STEP}
        for name, more in extra_of(event).items():
            metadata |= more if type(more) is dict else {name: more}
    return values, metadata


def with_names(store: Store, event: Event) -> Event:
    """Read again whole if it lacks the names of its channels, as few do."""
    if event.type not in (CHECKPOINT, WRITES):
        return event
    if type(data := event.data) is list:
        names = data[1::3] if event.type == WRITES else data[_CHANNELS]
        if type(names) is list and None not in names:
            return event
    return next(store.events_at([event.offset]), replace(event, data=[]))


def stored_values(event: Event) -> list[tuple[str, Value | None]]:
    if event.type not in (CHECKPOINT, WRITES) or not (data := event.data):
        return []
    if event.type == WRITES:
        pairs = [(write.channel, write.value) for write in writes_in(event)]
    else:
        pairs = [*zip(data[_CHANNELS], data[_CHANNELS + 1 :], strict=True)]
    return [pair for pair in pairs if not pair[0].startswith(_TRIGGERS)]


def extra_of(checkpoint: Event) -> dict[str, Any]:
    extra = checkpoint.data[_EXTRA] if checkpoint.data else None
    return {name: readable(value) for name, value in extra.items()} if extra else {}
