"""What an agent did: its episodes, its sessions and their ledger, and its jobs."""

from __future__ import annotations

from itertools import islice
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
    WorkQueue,
)
from eventstore_tools.ui import _values as values
from eventstore_tools.ui._changes import KEY_PREFIX, describe, session_of, step_of
from eventstore_tools.ui._commands import restore_command
from eventstore_tools.ui._query import NotFoundError, Query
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
            if wanted in values.preview(event.data, _SEARCHED_CHARACTERS).casefold()
        )
    page, next_start = query.page(offsets, _ROWS)
    found = [_episode(store, header) for header in store.events_at(page, data=False)]
    return {"episodes": found, "next": next_start}


def _episode(store: Store, header: Event) -> Json:
    return {
        "offset": header.offset,
        "time": header.meta.get("timestamp") or header.time,  # an imported one has its own
        "session": session_of(header),
        "node": values.data_node(store, header),
    }


def sessions(store: Store, query: Query) -> Json:
    """Newest first. Only those on the page are read."""
    reader, wanted = Sessions(store), query.text("find").casefold()
    streams = sorted(
        store.streams(stream_name("session", "")), key=lambda s: -next(store.offsets(s), 0)
    )
    found = filter(None, (reader.get(stream_parts(stream)[0]) for stream in streams))
    matching = (s for s in found if wanted in f"{s.id} {s.task} {s.mode} {s.result}".casefold())
    page, next_start = query.page(matching, _ROWS)
    return {"sessions": [_session(store, it) for it in page], "next": next_start}


def _session(store: Store, session: Session) -> Json:
    stream = stream_name("session", session.id)
    return {
        "id": session.id,
        "task": session.task[:_TEXT_CHARACTERS],
        "mode": session.mode[:_TEXT_CHARACTERS],
        "result": session.result and session.result[:_TEXT_CHARACTERS],
        "status": session.status,
        "started_at": session.started_at,
        "ended_at": session.ended_at,
        "start": next(store.offsets(stream), 0),
        "end": session.ended_at and next(store.offsets(stream, reverse=True), 0),
    }


def session(store: Store, query: Query) -> Json:
    """With the changes that it made to keys, in order."""
    if (found := Sessions(store).get(query.text("id"))) is None:
        raise NotFoundError(f"There is no session {query.text('id')!r:.200}.")
    shown = _session(store, found)
    headers = store.read(prefix=KEY_PREFIX, after=shown["start"], until=shown["end"], data=False)
    own, next_start = query.page((e for e in headers if session_of(e) == found.id), _ROWS)
    return shown | {
        "metadata": [
            [values.label(name), values.preview(it)]
            for name, it in islice(found.metadata.items(), _ROWS)
        ],
        "steps": [describe(step_of(store, header), 20) for header in own],
        "next": next_start,
        "restore": restore_command(store, shown["start"]),
    }


def ledger(store: Store, query: Query) -> Json:
    """Paged from its end."""
    lines, next_start = query.page(Ledger(store).text().split("\n")[::-1], _LEDGER_LINES)
    text = "\n".join(line[: 5 * _TEXT_CHARACTERS] for line in reversed(lines))
    return {"text": text, "next": next_start}


def jobs(store: Store, query: Query) -> Json:
    names = WorkQueue.names(store)
    name = query.text("queue", names[0] if names else "")
    state = cast(JobState | None, query.text("state") or None)
    page, next_start = query.page(WorkQueue(store, name).jobs(state) if names else (), _ROWS)
    found = [_job(name, job) for job in page]
    return {"queues": names[:_ROWS], "queue": name, "jobs": found, "next": next_start}


def _job(queue: str, job: JobRecord) -> Json:
    names = ("id", "key", "state", "submitted_at", "ended_at", "max_attempts")
    outcome = {"completed": job.result, "failed": job.error}
    return {name: getattr(job, name) for name in names} | {
        "stream": stream_name("job", queue, job.key),
        "attempts": len(job.run_by),
        "worker": job.run_by[-1] if job.run_by else None,
        "payload": values.preview(job.payload),
        "outcome": values.preview(outcome[job.state]) if job.state in outcome else None,
    }
