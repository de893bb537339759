"""The few lines that tell an agent, or a person, where things stand."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from eventstore.toolkit import parse_time, to_jsonable
from eventstore_projections._sessions.line import Entry, printable, stamp_of

_MOST_FEATURES, MOST_UNFINISHED = 12, 5


def format_summary(summary: Mapping[str, Any]) -> str:
    """What ``Sessions.summary`` returns, in a bounded number of bounded lines."""
    last, unfinished = summary["last_session"], summary["unfinished"]
    lines = [
        f"Phase: {'none' if summary['phase'] is None else shorten(summary['phase'], 100)}",
        f"Last session: {format_ended(last) if last else 'none'}",
        f"Features: {_features(to_jsonable(summary['features'])) or 'none'}",
    ]
    shown = unfinished[-MOST_UNFINISHED:]
    if (older := summary.get("unfinished_count", len(unfinished)) - len(shown)) > 0:
        lines.append(f"Unfinished: {older:,} older sessions")
    return "\n".join(lines + [format_unfinished(session) for session in shown])


def format_unfinished(session: Mapping[str, Any]) -> str:
    since = stamp_of(session["started_at"])
    return f"Unfinished: {_title(session)} ({session['status']}, started {since})"


def ended_as_dict(entry: Entry) -> dict[str, Any]:
    """As much of a session as its line has."""
    fields = {"session_id": entry.id, "task": entry.task, "mode": entry.mode}
    return fields | {"result": entry.result, "ended_at": parse_time(entry.stamp)}


def shorten(value: Any, width: int) -> str:
    text = value if isinstance(value, str) else json.dumps(to_jsonable(value), ensure_ascii=False)
    return printable(text if len(text) <= width else text[: width - 1] + "…")


def _title(session: Mapping[str, Any]) -> str:
    id, task, mode = session["session_id"], session["task"], session["mode"]
    return f"{shorten(id, 64)}: {shorten(task, 100)} [{shorten(mode, 30)}]"


def format_ended(session: Mapping[str, Any]) -> str:
    return (
        f"{_title(session)} -> {shorten(session['result'], 60)} ({stamp_of(session['ended_at'])})"
    )


def feature_states(features: Any) -> list[tuple[Any, Any]]:
    """Each feature's name and state, from a dict or a list of them."""
    if isinstance(features, list):
        named = [
            (it.get("name", it), it) if isinstance(it, dict) else (it, None) for it in features
        ]
    else:
        named = list(features.items())
    return [(name, it.get("status", it) if isinstance(it, dict) else it) for name, it in named]


def _features(features: Any) -> str:
    if not isinstance(features, dict | list):
        return "" if features is None else shorten(features, 100)
    items = feature_states(features)
    shown = [_feature(name, state) for name, state in items[:_MOST_FEATURES]]
    more = [f"and {len(items) - len(shown):,} more"] if len(items) > len(shown) else []
    return ", ".join(shown + more)


def _feature(name: Any, state: Any) -> str:
    return shorten(name, 40) + ("" if state in (None, name) else f" ({shorten(state, 30)})")
