"""Google ADK's events, and the Gemini contents within them."""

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


def as_chats(fields: Fields) -> list[Fields] | None:
    if "invocation_id" in fields and "author" in fields and "actions" in fields:
        return _of_event(fields)
    parts = fields.get("parts")
    is_content = fields.get("role") in ("user", "model") and isinstance(parts, list)
    return _of_content(fields, "user") if is_content else None


def _of_event(event: Fields) -> list[Fields]:
    role = "user" if event["author"] == "user" else "assistant"
    compaction = fields_of(fields_of(event["actions"]).get("compaction"))
    chats = _of_content(
        fields_of(event.get("content") or compaction.get("compacted_content")), role
    )
    for name, speaker in (("input_transcription", "user"), ("output_transcription", "assistant")):
        if text := fields_of(event.get(name)).get("text"):
            add_block(chats, speaker, text)
    if error := event.get("error_message") or event.get("error_code"):
        chats.append({"role": "assistant", "content": as_text(error), "status": "error"})
    usage = fields_of(event.get("usage_metadata"))
    add_usage(
        chats,
        _total(usage, "prompt_token_count", "tool_use_prompt_token_count"),
        _total(usage, "candidates_token_count", "thoughts_token_count"),
    )
    return [chat | {"id": event.get("id")} for chat in chats]


def _of_content(content: Fields, role: str) -> list[Fields]:
    chats: list[Fields] = []
    if content.get("role") in ("user", "model"):
        role = "user" if content["role"] == "user" else "assistant"
    for part in parts if isinstance(parts := content.get("parts"), list) else ():
        if result := fields_of(fields_of(part).get("function_response")):
            response = result.get("response")
            has_failed = bool(fields_of(response).get("error"))
            if [*fields_of(response)] == ["result"]:  # ADK wraps what is not a dict
                response = fields_of(response)["result"]
            chats.append(tool_result(result.get("id"), result.get("name"), response, has_failed))
        else:
            add_block(chats, role, _block(part))
    return chats


def _block(part: Any) -> Any:
    if call := fields_of(fields_of(part).get("function_call")):
        return tool_call(call.get("id"), call.get("name"), call.get("args"))
    if fields_of(part).get("thought"):
        return {"type": "thinking", "thinking": part.get("text")}
    return part


def _total(usage: Fields, *names: str) -> int:
    return sum(count for name in names if type(count := usage.get(name)) is int)
