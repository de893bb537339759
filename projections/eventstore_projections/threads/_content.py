"""What a thread's event holds, without LangGraph's bookkeeping. Its data may lack old items."""

from __future__ import annotations

from typing import Any

from eventstore import Event, Store
from eventstore.toolkit import SparseList
from eventstore_projections.threads._events import CHECKPOINT, DELTA_COUNTERS, WRITES
from eventstore_projections.threads._plain import readable

_OF_THE_STEP = frozenset({"source", "step", "parents", DELTA_COUNTERS})
_TRIGGERS = ("branch:", "start:", "join:", "__no_writes__")
_EXTRA, _CHANNELS = 4, 5  # in a checkpoint's data, whose values follow


def content_of(store: Store, event: Event) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its values by channel, and its metadata."""
    data, values, metadata = event.data, dict[str, Any](), dict[str, Any]()
    if event.type not in (CHECKPOINT, WRITES):
        return values, metadata
    if isinstance(data, SparseList) or _lacks_names(event):
        if (whole := next(store.events_at([event.offset]), None)) is None:
            return values, metadata
        data = whole.data
    if event.type == WRITES:
        for channel, value in zip(data[1::3], data[2::3], strict=True):
            if not channel.startswith(_TRIGGERS):
                while channel in values:  # a task may write to one channel twice
                    channel = f"{channel} "
                values[channel] = readable(value)
    else:
        for channel, value in zip(data[_CHANNELS], data[_CHANNELS + 1 :], strict=True):
            if not channel.startswith(_TRIGGERS):
                values[channel] = readable(value)
        metadata = {k: it for k, it in event.meta["metadata"].items() if k not in _OF_THE_STEP}
        for name, value in (data[_EXTRA] or {}).items():
            metadata |= more if type(more := readable(value)) is dict else {name: more}
    if "session" in event.meta:
        metadata["session"] = event.meta["session"]
    return values, metadata


def _lacks_names(event: Event) -> bool:
    names = event.data[1::3] if event.type == WRITES else event.data[_CHANNELS]
    return type(names) is not list or None in names
