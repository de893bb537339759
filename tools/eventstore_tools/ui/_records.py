"""What an agent did: its episodes, its sessions and their ledger, and its jobs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from eventstore import Event, Store, stream_name, stream_parts
from eventstore_projections import (
    Episodes,
    Introspections,
    JobRecord,
    JobState,
    Ledger,
    Session,
    Sessions,
    SessionSpan,
    WorkQueue,
)
from eventstore_tools.ui import _values as values
from eventstore_tools.ui._absence import has_lost_events, removed_between
from eventstore_tools.ui._changes import KEY_PREFIX, describe, session_of, step_of
from eventstore_tools.ui._commands import undo_offer
from eventstore_tools.ui._query import NotFoundError, Query, widened
from eventstore_tools.ui._values import Json

_ROWS, _LEDGER_LINES = 50, 500
_SEARCHED_CHARACTERS, _TEXT_CHARACTERS = 10_000, 2000


def episodes(store: Store, query: Query) -> Json:
    """Newest first, up to the point."""
    records = (Introspections if query.text("of") == "introspections" else Episodes)(store)
    wanted = query.text("find").casefold()
    offsets = store.offsets(records.stream, until=query.offset(), reverse=True)
    if wanted:
        offsets = (
            event.offset
            for event in store.events_at(offsets)
            if values.mentions(event.data, wanted)
            or wanted in values.preview(event.data, _SEARCHED_CHARACTERS).casefold()
        )
    page, next_start = query.page(offsets, _ROWS)
    found = [_episode(store, header) for header in store.events_at(page, data=False)]
    is_partial = has_lost_events(store, records.stream, query.offset())
    return {"episodes": found, "next": next_start, "is_partial": is_partial}


def _episode(store: Store, header: Event) -> Json:
    return {
        "offset": header.offset,
        "time": header.meta.get("timestamp") or header.time,  # an imported one has its own
        "session": session_of(header),
        "node": values.data_node(store, header),
    }


def sessions(store: Store, query: Query) -> Json:
    """As they were at the point, newest first. Only those on the page are read."""
    reader, wanted, at = Sessions(store), query.text("find").casefold(), query.point()
    streams = sorted(
        store.streams(stream_name("session", "")), key=lambda s: -next(store.offsets(s), 0)
    )
    found = filter(None, (reader.get(stream_parts(stream)[0], at) for stream in streams))
    matching = (s for s in found if wanted in _searched(s))
    page, next_start = query.page(matching, _ROWS)
    shown = [_session(store, it, reader.spans_of(it.id, at)) for it in page]
    return {"sessions": shown, "next": next_start}


def _searched(session: Session) -> str:
    words = session.id, session.task, session.mode, session.result or session.status, session.error
    return " ".join(filter(None, words)).casefold()


def _session(store: Store, session: Session, spans: Sequence[SessionSpan]) -> Json:
    """Its ``seconds`` leave out the pauses before it was continued, and all after it was killed."""
    last, most = spans[-1].last, widened(_TEXT_CHARACTERS)
    times = ((store.time_at(it.last) - store.time_at(it.start)) for it in spans if it.last)
    is_imported = spans[-1].start == spans[-1].end
    return {
        "id": session.id,
        "task": session.task[:most],
        "is_cut": len(session.task) > most,
        "mode": session.mode,
        "result": session.result,
        "status": session.status,
        "error": session.error,
        "started_at": session.started_at,
        "ended_at": session.ended_at if is_imported else last and store.time_at(last),
        "seconds": sum(it.total_seconds() for it in times) if last and not is_imported else None,
        "start": spans[0].start,
        "end": last,
    }


def session(store: Store, query: Query) -> Json:
    """Up to the point, with the changes that it made to keys, in order."""
    reader, id, at = Sessions(store), query.text("id"), query.point()
    if (found := reader.get(id, at)) is None:
        then = " at this point" if reader.get(id) else ""
        raise NotFoundError(f"There is no session {id!r:.200}{then}.")
    spans = reader.spans_of(id, at)
    ranges = [(span.start, span.last or query.offset()) for span in spans]
    headers = (
        event
        for after, until in ranges
        for event in store.read(prefix=KEY_PREFIX, after=after, until=until, data=False)
    )
    own, next_start = query.page((e for e in headers if session_of(e) == id), _ROWS)
    changed = [(a, b) for a, b in ranges if any(a < event.offset <= b for event in own)]
    shown, width = _session(store, found, spans), widened(_TEXT_CHARACTERS)
    metadata = [
        [values.label(name), values.preview(it, width)] for name, it in found.metadata.items()
    ]
    return shown | {
        "metadata": metadata,
        "is_cut": shown["is_cut"] or any(len(text) >= width for _, text in metadata),
        "runs": [span._asdict() | {"task": None} for span in spans],
        "steps": [describe(step_of(store, header), 20) for header in own],
        "removed": sum(removed_between(store, *pair) for pair in ranges),
        "next": next_start,
        **(undo_offer(store, *changed[-1], id) if changed else {"undo": None}),
    }


def ledger(store: Store, query: Query) -> Json:
    """Paged from its end."""
    lines, next_start = query.page(Ledger(store).text().split("\n")[::-1], _LEDGER_LINES)
    text = "\n".join(reversed(lines))
    return {"text": text, "next": next_start}


def jobs(store: Store, query: Query) -> Json:
    names = WorkQueue.names(store)
    name = query.text("queue", names[0] if names else "")
    state = cast(JobState | None, query.text("state") or None)
    page, next_start = query.page(WorkQueue(store, name).jobs(state) if names else (), _ROWS)
    found = [_job(store, name, job) for job in page]
    return {"queues": names, "queue": name, "jobs": found, "next": next_start}


def _job(store: Store, queue: str, job: JobRecord) -> Json:
    """``event`` is the one to open it at: for a job that has ended, its result or its error."""
    stream = stream_name("job", queue, job.key)
    types = ("$JobCompleted", "$JobFailed")
    endings = store.read(stream, types=types, after=job.id, limit=1, data=False)
    names = ("id", "key", "state", "submitted_at", "ended_at", "max_attempts")
    last_line = (job.error or "").strip().rpartition("\n")[2]  # a traceback ends in its cause
    outcome = {"completed": job.result, "failed": last_line}
    return {name: getattr(job, name) for name in names} | {
        "stream": stream,
        "event": next((it.offset for it in endings), job.id) if job.ended_at else job.id,
        "attempts": len(job.run_by),
        "worker": job.run_by[-1] if job.run_by else None,
        "payload": values.preview(job.payload),
        "outcome": values.preview(outcome[job.state]) if job.state in outcome else None,
    }
