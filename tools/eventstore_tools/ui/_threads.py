"""LangGraph threads: a list of them, and one step of one as a conversation."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from eventstore import HistoryPrunedError, Store
from eventstore_projections import FieldChange
from eventstore_projections.threads import Step, Thread, ThreadNotFoundError, Threads, ThreadState
from eventstore_tools.ui import _messages as messages
from eventstore_tools.ui import _values as values
from eventstore_tools.ui._changes import rows
from eventstore_tools.ui._messages import gist
from eventstore_tools.ui._query import NotFoundError, Query
from eventstore_tools.ui._values import Json

_THREADS, _STEPS, _SUBGRAPHS, _MESSAGES, _CHANNELS = 50, 500, 50, 100, 200
_HALTS = {"__interrupt__": "interrupt", "__error__": "error"}


def threads(store: Store, query: Query) -> Json:
    reader = Threads(store)
    found = reader.list(query.text("find"), limit=query.number("start") + _THREADS + 1)
    page, next_start = query.page(found, _THREADS)
    return {"threads": [_summary(reader, it) for it in page], "next": next_start}


def _summary(reader: Threads, thread: Thread) -> Json:
    shown: Json = {"id": thread.id, "steps": thread.checkpoints, "updated": thread.updated_at}
    with suppress(HistoryPrunedError, ThreadNotFoundError):
        latest = reader.history(thread.id, limit=1)
        if latest and latest[0].size_bytes <= values.LARGE_BYTES:
            state = reader.state(thread.id)
            channel = _conversation_channel(state)
            shown["opening"] = channel and messages.opening_words(state.values[channel])
            shown["halt"] = next((halt["kind"] for halt in _halts(state)), None)
    return shown


def thread(store: Store, query: Query) -> Json:
    """At the step that is named, or else at the last one up to the point."""
    reader, id, namespace = Threads(store), query.text("id"), query.text("namespace")
    everything = reader.history(id, namespace=None)
    steps = [step for step in everything if step.namespace == namespace]
    if namespace and not steps:
        raise NotFoundError(f"The thread has no subgraph {namespace!r:.200}.")
    at, named = query.offset(), query.text("step")
    chosen = named or next((step.checkpoint_id for step in steps if step.offset <= at), None)
    position = next((n for n, step in enumerate(steps) if step.checkpoint_id == chosen), 0)
    first = max(min(position - _STEPS // 2, len(steps) - _STEPS), 0)
    shown: Json = {
        "steps": steps[first : first + _STEPS][::-1],
        "total_steps": len(steps),
        "subgraphs": _subgraphs(everything, at),
    }
    if chosen is None:
        return shown
    try:
        state = reader.state(id, chosen, namespace=namespace)
    except HistoryPrunedError as error:
        return shown | {"problem": str(error)}
    return shown | _state(state, _differences(reader, id, state), query.number("start"))


def _subgraphs(newest_first: list[Step], at: int) -> list[Step]:
    """The last step of each run of a subgraph: those nearest the point, in the log's order."""
    last = {step.namespace: step for step in reversed(newest_first) if step.namespace}
    nearest = sorted(last.values(), key=lambda step: abs(step.offset - at))[:_SUBGRAPHS]
    return sorted(nearest, key=lambda step: step.offset)


def _differences(reader: Threads, id: str, state: ThreadState) -> list[FieldChange] | None:
    """From the step before; ``None`` if that has been pruned."""
    step = state.step
    if step.parent_id is None:
        return [FieldChange((name,), "added", None, gist(it)) for name, it in state.values.items()]
    try:
        found = reader.diff(id, step.parent_id, step.checkpoint_id, namespace=step.namespace)
    except (HistoryPrunedError, ThreadNotFoundError):
        return None
    return [FieldChange(it.path, it.kind, gist(it.before), gist(it.after)) for it in found]


def _state(state: ThreadState, fields: list[FieldChange] | None, skipped: int) -> Json:
    channel = _conversation_channel(state)
    names = list(state.values)
    conversation = state.values[channel] if channel else []
    end = max(len(conversation) - skipped, 0)
    start = max(end - _MESSAGES, 0)
    touched = {f.path[1:2] for f in fields or () if f.path[0] == channel and not _is_dropped(f)}
    return {
        "step": state.step,
        "halts": _halts(state),
        "diff": None if fields is None else rows(fields),
        "messages": [
            messages.readable(conversation[n], [names.index(channel or ""), n])
            | {"is_fresh": bool(touched & {(), (n,)})}
            for n in range(start, end)
        ],
        "next": skipped + _MESSAGES if start else None,
        "channels": [
            {"label": values.label(name), **values.node(state.values[name])}
            for name in names[:_CHANNELS]
        ],
    }


def _is_dropped(field: FieldChange) -> bool:
    """A removed message's position now belongs to another."""
    return field.kind == "removed" and len(field.path) <= 2


def _conversation_channel(state: ThreadState) -> str | None:
    found = [name for name, value in state.values.items() if messages.is_conversation(value)]
    return "messages" if "messages" in found else next(iter(found), None)


def _halts(state: ThreadState) -> list[Json]:
    """The interrupts and errors of a step. They are pending while no step follows it."""
    return [
        {"kind": _HALTS[channel], "text": _asked(item), "is_pending": not state.step.children}
        for _, channel, written in state.pending_writes
        if channel in _HALTS
        for item in (written if isinstance(written, list) else [written])
    ][:_THREADS]


def _asked(item: Any) -> str:
    asked = item.get("value", item) if isinstance(item, dict) else item
    return asked[:4000] if isinstance(asked, str) else values.preview(asked, 4000)


def value(store: Store, query: Query) -> Json:
    """A page of a part of a step's state."""
    if not (step := query.text("step")):
        raise NotFoundError("Name a step of the thread.")
    state = Threads(store).state(query.text("id"), step, namespace=query.text("namespace"))
    return values.page(values.descend(state.values, query.path()), query.number("start"))
