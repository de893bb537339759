"""The few lines that tell an agent, or a person, where things stand."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from eventstore.toolkit import to_jsonable
from eventstore_projections._sessions.line import printable, stamp_of

_MOST_FEATURES, _MOST_UNFINISHED = 12, 5


def format_summary(summary: Mapping[str, Any]) -> str:
    """What ``Sessions.summary`` returns, in a bounded number of bounded lines."""
    last, unfinished = summary["last_session"], summary["unfinished"]
    lines = [
        f"Phase: {'none' if summary['phase'] is None else _brief(summary['phase'], 100)}",
        f"Last session: {_ended(last) if last else 'none'}",
        f"Features: {_features(to_jsonable(summary['features'])) or 'none'}",
    ]
    if len(unfinished) > _MOST_UNFINISHED:
        lines.append(f"Unfinished: {len(unfinished) - _MOST_UNFINISHED:,} older sessions")
    lines += [
        f"Unfinished: {_title(it)} ({it['status']}, started {stamp_of(it['started_at'])})"
        for it in unfinished[-_MOST_UNFINISHED:]
    ]
    return "\n".join(lines)


def _brief(value: Any, width: int) -> str:
    text = value if isinstance(value, str) else json.dumps(to_jsonable(value), ensure_ascii=False)
    return printable(text if len(text) <= width else text[: width - 1] + "…")


def _title(session: Mapping[str, Any]) -> str:
    id, task, mode = session["session_id"], session["task"], session["mode"]
    return f"{_brief(id, 64)}: {_brief(task, 100)} [{_brief(mode, 30)}]"


def _ended(session: Mapping[str, Any]) -> str:
    return f"{_title(session)} -> {_brief(session['result'], 60)} ({stamp_of(session['ended_at'])})"


def _features(features: Any) -> str:
    if isinstance(features, dict):
        items = list(features.items())
    elif isinstance(features, list):
        items = [
            (it.get("name", it), it) if isinstance(it, dict) else (it, None) for it in features
        ]
    else:
        return "" if features is None else _brief(features, 100)
    shown = [_feature(name, state) for name, state in items[:_MOST_FEATURES]]
    more = [f"and {len(items) - len(shown):,} more"] if len(items) > len(shown) else []
    return ", ".join(shown + more)


def _feature(name: Any, state: Any) -> str:
    if isinstance(state, dict):
        state = state.get("status", state)
    return _brief(name, 40) + ("" if state in (None, name) else f" ({_brief(state, 30)})")
