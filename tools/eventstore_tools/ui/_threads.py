"""LangGraph threads: a list of them, and one step of one as a conversation."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress

from msgspec.structs import asdict

from eventstore import Event, HistoryPrunedError, Store
from eventstore_projections import FieldChange, Message, MessageRow, diff_values, read_messages
from eventstore_projections.threads import (
    Halt,
    Step,
    Thread,
    ThreadNotFoundError,
    Threads,
    ThreadState,
)
from eventstore_tools.ui import _messages as messages
from eventstore_tools.ui import _values as values
from eventstore_tools.ui._changes import rows
from eventstore_tools.ui._messages import Spoken, gist
from eventstore_tools.ui._query import NotFoundError, Query, check_page, widened
from eventstore_tools.ui._values import Json

_THREADS, _STEPS, _SUBGRAPHS, _MESSAGES = 50, 500, 50, 100
_FILTERED_THREADS = 500  # in one request; the page offers to go on
_ASKED_CHARACTERS = 4000


def threads(store: Store, query: Query) -> Json:
    """As at the point. With ``errors``, those in which a tool failed, from among the next few."""
    reader, start, only_errors = Threads(store), query.number("start"), query.text("errors")
    most, at = _FILTERED_THREADS if only_errors else _THREADS, query.offset()
    pruned: list[str] = []
    found = reader.list(query.text("find"), limit=start + most + 1, at=at, on_pruned=pruned.append)
    check_page(start, len(found) > start)
    page: list[Json] = []
    for number, it in enumerate(found[start:]):
        if len(page) == _THREADS or number == most:
            return {"threads": page, "next": start + number, "pruned": len(pruned)}
        spoken = messages.spoken_in(store, it.id).until(at)
        if not only_errors or any(row.is_error for row in spoken.rows):
            page.append(_summary(reader, it, spoken, at))
    return {"threads": page, "next": None, "pruned": len(pruned)}


def _summary(reader: Threads, thread: Thread, spoken: Spoken, at: int) -> Json:
    shown: Json = {"id": thread.id, "steps": thread.checkpoints, "updated": thread.updated_at}
    shown |= {"opening": messages.opening_words(spoken.rows), **spoken.totals()}
    with suppress(HistoryPrunedError, ThreadNotFoundError):
        state = reader.state(thread.id, at=at)
        shown["halts"] = sorted({it.kind for it in state.halts if it.status == "pending"})
        shown["due"] = _due(state)
    return shown


def _due(state: ThreadState) -> list[str]:
    counts = Counter(state.next).items()
    return [node if count == 1 else f"{count} of {node}" for node, count in counts]


def thread(store: Store, query: Query) -> Json:
    """At the step that is named, or that an ``event`` belongs to, or the last up to the point."""
    reader, id, namespace = Threads(store), query.text("id"), query.text("namespace")
    everything, named = reader.history(id, namespace=None), query.text("step")
    if offset := query.number("event"):
        namespace, named = _step_showing(values.event_at(store, offset, data=False), everything)
    steps = [step for step in everything if step.namespace == namespace]
    if namespace and not steps:
        raise NotFoundError(f"The thread has no subgraph {namespace!r:.200}.")
    at, spoken = query.offset(), messages.spoken_in(store, id)
    subgraphs = _subgraphs(everything, at)
    chosen = named or next((step.checkpoint_id for step in steps if step.offset <= at), None)
    failed = {row.offset for row in spoken.rows if row.is_error}
    listed = [step for step in steps if step.offset in failed or not query.text("errors")]
    failed_graphs = {step.namespace for step in everything if step.offset in failed}
    shown: Json = {
        "steps": _labelled(_around(listed, chosen), spoken.rows),
        "total_steps": len(steps),
        "is_cut": len(listed) > widened(_STEPS),
        "total_subgraphs": len({step.namespace for step in everything} - {""}),
        "at": at,
        "subgraphs": [
            asdict(step) | {"has_errors": step.namespace in failed_graphs} for step in subgraphs
        ],
        **spoken.until(at).totals(),
    }
    if chosen is None:
        return shown
    try:
        # A step that is named shows what became of it. One at a point shows how it stood then.
        state = reader.state(id, named or None, at=None if named else at, namespace=namespace)
    except HistoryPrunedError as error:
        return shown | {"problem": str(error)}
    fields, unreduced = _differences(reader, id, state)
    origins = _origins(_conversation(state), state.step, everything, spoken.rows)
    return shown | _state(state, fields, origins, query) | {"unreduced": unreduced}


def _step_showing(event: Event, newest_first: list[Step]) -> tuple[str, str]:
    """What a task wrote, or a caller gave as input, shows in the step that follows."""
    namespace, id = event.meta.get("ns", ""), str(event.meta.get("id", ""))
    own = [step for step in reversed(newest_first) if step.namespace == namespace]
    if any(step.offset == event.offset and step.source != "input" for step in own):
        return namespace, id
    return namespace, next((step.checkpoint_id for step in own if step.parent_id == id), id)


def _around(newest_first: list[Step], chosen: str | None) -> list[Step]:
    position = next((n for n, it in enumerate(newest_first) if it.checkpoint_id == chosen), 0)
    most = widened(_STEPS)
    first = max(min(position - most // 2, len(newest_first) - most), 0)
    return newest_first[first : first + most][::-1]


def _labelled(steps: list[Step], rows: list[MessageRow]) -> list[Json]:
    said: dict[int, list[MessageRow]] = {step.offset: [] for step in steps}
    for row in rows:
        said.get(row.offset, []).append(row)
    return [
        asdict(step) | {"said": messages.label_of(own) if (own := said[step.offset]) else None}
        for step in steps
    ]


def _subgraphs(newest_first: list[Step], at: int) -> list[Step]:
    """The last step of each run of a subgraph: those nearest the point, in the log's order."""
    last = {step.namespace: step for step in reversed(newest_first) if step.namespace}
    nearest = sorted(last.values(), key=lambda step: abs(step.offset - at))[: widened(_SUBGRAPHS)]
    return sorted(nearest, key=lambda step: step.offset)


def _differences(
    reader: Threads, id: str, state: ThreadState
) -> tuple[list[FieldChange] | None, list[str]]:
    """From the step before, unless that has been pruned; and the channels that are unreduced."""
    step, before, unreduced = state.step, {}, state.unreduced
    if step.parent_id is not None:
        try:
            parent = reader.state(id, step.parent_id, namespace=step.namespace)
        except (HistoryPrunedError, ThreadNotFoundError):
            return None, unreduced
        before, unreduced = parent.values, sorted({*unreduced, *parent.unreduced})
    found = diff_values(before, state.values)
    return [it._replace(before=gist(it.before), after=gist(it.after)) for it in found], unreduced


def _conversation(state: ThreadState) -> list[tuple[int, Message]]:
    """Each message, with the position of its item in the channel."""
    channel = _conversation_channel(state)
    items = enumerate(state.values[channel] if channel else ())
    return [(position, message) for position, item in items for message in read_messages(item)]


def _origins(
    conversation: list[tuple[int, Message]], step: Step, steps: list[Step], rows: list[MessageRow]
) -> list[Step | None]:
    """The step at which each was said. One without an id must be of this step's ancestors.

    A step whose parent was pruned holds all that was said before it, so it is the origin of none.
    """
    by_id = {(it.namespace, it.checkpoint_id): it for it in steps}
    whole = (it for it in steps if not it.parent_id or (it.namespace, it.parent_id) in by_id)
    by_offset, ancestry = {it.offset: it for it in whole}, {step.offset}
    while (parent := by_id.get((step.namespace, step.parent_id or ""))) and (
        parent.offset < step.offset
    ):
        ancestry.add((step := parent).offset)
    offsets: dict[tuple[str | None, str, str], list[int]] = {}
    for row in rows:
        if row.id or row.offset in ancestry:
            offsets.setdefault((row.id, row.role, row.text), []).append(row.offset)
    found = (offsets.get((it.id, it.role, it.text)) for _, it in reversed(conversation))
    return [by_offset.get(own.pop()) if own else None for own in found][::-1]


def _state(
    state: ThreadState, fields: list[FieldChange] | None, origins: list[Step | None], query: Query
) -> Json:
    channel, conversation = _conversation_channel(state), _conversation(state)
    names, skipped, wanted = list(state.values), query.number("start"), query.text("mark")
    check_page(skipped, skipped < len(conversation))
    end = len(conversation) - skipped
    start = max(end - _MESSAGES, 0)
    touched = {f.path[1:2] for f in fields or () if f.path[0] == channel and not _is_dropped(f)}
    return {
        "step": state.step,
        "halts": [*map(_halt, state.halts)],
        "due": _due(state),
        "is_latest": state.is_latest,
        "diff": None if fields is None else rows(fields),
        "messages": [
            messages.readable(message, [len(names), n])
            | {
                "is_fresh": bool(touched & {(), (position,)}),
                "is_marked": bool(wanted) and wanted in message.text,
                "origin": origins[n],
            }
            for n, (position, message) in enumerate(conversation[start:end], start)
        ],
        "next": skipped + _MESSAGES if start else None,
        "channels": [
            {"label": values.label(name), **values.node(state.values[name])} for name in names
        ],
    }


def _is_dropped(field: FieldChange) -> bool:
    """A removed message's position now belongs to another."""
    return field.kind == "removed" and len(field.path) <= 2


def _conversation_channel(state: ThreadState) -> str | None:
    found = [name for name, value in state.values.items() if messages.is_conversation(value)]
    others = (name for name in found if not messages.has_only_unanswered_pairs(state.values[name]))
    return "messages" if "messages" in found else next(others, None)


def _halt(halt: Halt) -> Json:
    most = widened(_ASKED_CHARACTERS)
    text = halt.value if isinstance(halt.value, str) else values.preview(halt.value, most + 1)
    return asdict(halt) | {"value": text[:most], "is_cut": len(text) > most}


def value(store: Store, query: Query) -> Json:
    """A page of a part of a step's state. Its messages follow its last channel."""
    if not (step := query.text("step")):
        raise NotFoundError("Name a step of the thread.")
    state = Threads(store).state(query.text("id"), step, namespace=query.text("namespace"))
    root = [*state.values.values(), [messages.parts_of(it) for _, it in _conversation(state)]]
    part = values.descend(root, path) if (path := query.path()) else state.values
    return values.page(part, query.number("start"))
