"""The search box. Each search runs in a child process, which is ended when its time is up.

A thread would not do: a regular expression that backtracks for ever cannot be interrupted there,
and it holds the interpreter's lock, so that no other request would be answered either.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import eventstore
from eventstore import EventStoreError, Store, stream_parts
from eventstore_projections import Hit, search
from eventstore_tools import _workers as workers
from eventstore_tools.ui._changes import path_text
from eventstore_tools.ui._query import Query
from eventstore_tools.ui._values import Json, label

_HITS, _MOST_HITS = 50, 500  # a page ends with an event, unless that one has very many
_SECONDS = 8
_REPORT_EVENTS = 500

Send = Callable[[str, Any], None]


def hits(store: Store, query: Query) -> Json:
    """Newest first. ``older`` is the point from which to go on, if there may be more."""
    text, regex = query.text("find"), bool(query.text("regex"))
    until = reached = min(query.number("until", store.head), store.head)

    is_forked = workers.context.get_start_method() == "fork"
    work = partial(_search, store if is_forked else query.location, text, regex, until)
    found: list[Hit] = []
    unreadable, ending = 0, None
    with closing(_from_child(work)) as news:
        for kind, content in news:
            if kind == "unreadable":
                unreadable += 1
            elif kind == "reached":
                reached = content
            elif kind == "late":
                ending = "late"
            elif len(found) >= _HITS and content.offset < found[-1].offset:
                break
            elif len(found) == _MOST_HITS:
                ending = "cut"
                break
            else:
                found.append(content)
                reached = content.offset - 1
    shown = [*map(_shown, found)]
    return {
        "hits": shown,
        "until": until,
        "older": reached,
        "unreadable": unreadable,
        "ending": ending,
    }


def _search(where: Store | str, text: str, regex: bool, until: int, send: Send) -> None:
    store = eventstore.open(where, readonly=True) if isinstance(where, str) else where
    reported = 0

    def progress(done: int, total: int) -> None:
        nonlocal reported
        if done >= reported + _REPORT_EVENTS:
            send("reached", until - (reported := done))

    options: dict[str, Any] = {"regex": regex, "until": until, "progress": progress}
    for hit in search(store, text, on_unreadable=lambda _: send("unreadable", 1), **options):
        send("hit", hit)
    send("reached", 0)


def _shown(hit: Hit) -> Json:
    text, (start, end) = hit.snippet, hit.span
    return {
        "kind": hit.kind,
        "name": label(hit.name),
        "offset": hit.offset,
        "time": hit.time,
        "path": path_text(hit.path),
        "snippet": [text[:start], text[start:end], text[end:]],
        "stream": hit.stream,
        "parts": stream_parts(hit.stream),
    }


def _from_child(work: Callable[[Send], None]) -> Generator[tuple[str, Any], None, None]:
    """What the child sends, until it is done or its time is up."""
    receiver, sender = workers.context.Pipe(duplex=False)
    child = workers.context.Process(target=_serve, args=(work, sender), daemon=True)
    deadline = time.monotonic() + _SECONDS
    with receiver:
        with sender:
            child.start()
        try:
            while (left := deadline - time.monotonic()) > 0 and receiver.poll(left):
                kind, content = receiver.recv()
                if kind == "raised":
                    raise content
                if kind == "done":
                    return
                yield kind, content
            yield "late", None
        except (EOFError, BrokenPipeError):
            raise EventStoreError("The search crashed. Run `eventstore verify`.") from None
        finally:
            child.kill()
            child.join()


def _serve(work: Callable[[Send], None], sender: Connection) -> None:
    workers.begin_work(lifetime_seconds=int(2 * _SECONDS) + 1)
    try:
        work(lambda kind, content: sender.send((kind, content)))
        sender.send(("done", None))
    except EventStoreError as error:
        sender.send(("raised", error))
