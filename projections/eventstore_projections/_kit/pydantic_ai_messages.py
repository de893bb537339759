"""Pydantic AI's requests and responses. Each is a list of parts, which may be several messages."""

from __future__ import annotations

from typing import Any

from eventstore_projections._kit.chat_dicts import (
    Fields,
    add_block,
    add_usage,
    as_text,
    fields_of,
    tool_call,
    tool_result,
)

_RESULTS = ("tool-return", "builtin-tool-return", "retry-prompt")
_FAILURES = ("failed", "retried")


def as_chats(fields: Fields) -> list[Fields] | None:
    kind, parts = fields.get("kind"), fields.get("parts")
    if kind not in ("request", "response") or not isinstance(parts, list | tuple):
        return None
    if not all("part_kind" in fields_of(part) for part in parts):
        return None
    chats: list[Fields] = []
    for part in parts:
        if part["part_kind"] in _RESULTS and part.get("tool_name"):
            has_failed = part.get("outcome") in _FAILURES or part["part_kind"] == "retry-prompt"
            id, content = part.get("tool_call_id"), part.get("content")
            chats.append(tool_result(id, part["tool_name"], content, has_failed))
        elif kind == "response":
            add_block(chats, "assistant", _block(part))
        elif chat := _asked(part):
            chats.append(chat)
    usage = fields_of(fields.get("usage"))
    add_usage(chats, usage.get("input_tokens"), usage.get("output_tokens"))
    return chats


def _block(part: Fields) -> Any:
    match part["part_kind"]:
        case "text":
            return as_text(part.get("content"))
        case "speech" if part.get("transcript"):
            return as_text(part["transcript"])
        case "tool-call" | "builtin-tool-call":
            return tool_call(part.get("tool_call_id"), part.get("tool_name"), part.get("args"))
    return part


def _asked(part: Fields) -> Fields | None:
    """Parts with no content, such as a change of settings, are not messages."""
    kind, content = part["part_kind"], part.get("content", part.get("transcript"))
    if content is None:
        return None
    if kind in ("retry-prompt", "retry-feedback"):
        return {"role": "user", "content": as_text(content), "status": "error"}
    role = "user" if kind in ("user-prompt", "speech") else "system"
    items = content if isinstance(content, list | tuple) else [content]
    texts = (
        it.get("content") if fields_of(it).get("kind") == "text-content" else it for it in items
    )
    return {"role": role, "content": [*texts]}
