"""Google ADK's sessions, and the state that they share.

    $adk/<app>/<user>/<session>     an item is an event; the record has the session's own state
    $adk-app/<app>/<key>            $ValueShared: the data is the value of an ``app:`` key
    $adk-user/<app>/<user>/<key>    the same, of a ``user:`` key

Each shared key has its stream, so sessions that write at once need not read it or take turns.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from eventstore import Event, Store, stream_name
from eventstore_projections._conversations.conversation import ADDED
from eventstore_projections._conversations.revisions import items_of
from eventstore_projections._kit.chat_dicts import fields_of
from eventstore_projections._kit.messages import Said, Status, read_messages

ROOT, APP_ROOT, USER_ROOT = "$adk", "$adk-app", "$adk-user"
SHARED = "$ValueShared"


def name_under(root: str, *parts: str) -> str:
    return stream_name(root[1:], *parts)


def said_in_session(store: Store, stream: str) -> Iterator[Said]:
    events = [*store.read(stream, types=ADDED)]
    held = {event.offset for event in items_of(store, stream, data=False)}
    current = _not_rewound([event for event in events if event.offset in held])
    for event in events:
        status: Status = "abandoned" if event.offset in held else "removed"
        status = "current" if event.offset in current else status
        author = fields_of(event.data).get("author")
        node = author if isinstance(author, str) and author != "user" else None
        for message in read_messages(event.data):
            yield Said(message, event.offset, event.time, status, node=node)


def _not_rewound(events: list[Event]) -> set[int]:
    """A rewind goes back to how things stood before an invocation, undoing later rewinds too."""
    starts: dict[Any, int] = {}
    for event in events:
        starts.setdefault(str(fields_of(event.data).get("invocation_id")), event.offset)
    kept, below = set(), float("inf")
    for event in reversed(events):
        if event.offset < below:
            actions = fields_of(fields_of(event.data).get("actions"))
            if target := actions.get("rewind_before_invocation_id"):
                below = starts.get(str(target), below)
            else:
                kept.add(event.offset)
    return kept
