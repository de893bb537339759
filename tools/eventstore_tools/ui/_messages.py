"""Chat messages made readable, whether in LangChain's form or in OpenAI's."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from eventstore_tools.ui import _values as values
from eventstore_tools.ui._values import Json

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}
_CHARACTERS, _ASIDE_CHARACTERS, _PARTS = 1500, 400, 50


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_is_message, value))


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and "content" in value and ("role" in value or "type" in value)


def role_of(message: dict[str, Any]) -> str:
    role = values.label(message.get("role") or message.get("type"))
    return _ROLES.get(role, role)


def readable(message: dict[str, Any], path: list[int]) -> Json:
    """``path`` leads to the message, so that the page can ask for the rest of a long text."""
    role, calls = role_of(message), message.get("tool_calls")
    characters = _CHARACTERS if role in ("user", "assistant") else _ASIDE_CHARACTERS
    at_content, at_calls = (_path_to(message, name, path) for name in ("content", "tool_calls"))
    return {
        "role": role,
        "name": message.get("name") and values.label(message["name"]),
        "is_error": message.get("status") == "error",
        "parts": [
            {"path": where, "page": values.page(part, characters=characters)}
            for where, part in _parts(message["content"], at_content)
        ],
        "calls": [
            _call(call, [*at_calls, position])
            for position, call in enumerate(calls[:_PARTS] if isinstance(calls, list) else ())
            if isinstance(call, dict)
        ],
    }


def _path_to(mapping: dict[str, Any], name: str, path: list[int]) -> list[int]:
    return [*path, list(mapping).index(name)] if name in mapping else path


def _parts(content: Any, path: list[int]) -> Iterator[tuple[list[int], Any]]:
    if not isinstance(content, list):
        yield from [(path, content)] if content else []
        return
    for position, block in enumerate(content[:_PARTS]):
        if isinstance(block, dict) and isinstance(block.get("text"), str):
            yield _path_to(block, "text", [*path, position]), block["text"]
        else:
            yield [*path, position], block


def _call(call: dict[str, Any], path: list[int]) -> Json:
    if isinstance(call.get("function"), dict):
        call, path = call["function"], _path_to(call, "function", path)
    field = "args" if "args" in call else "arguments"
    given, path = call.get(field, {}), _path_to(call, field, path)
    arguments: list[tuple[str | None, list[int], Any]] = [(None, path, given)]
    if isinstance(given, dict) and len(given) <= _PARTS:
        arguments = [(values.label(k), [*path, n], it) for n, (k, it) in enumerate(given.items())]
    return {
        "name": values.label(call.get("name")),
        "arguments": [
            {"label": name, "path": where, "page": values.page(it, characters=_ASIDE_CHARACTERS)}
            for name, where, it in arguments
        ],
    }


def gist(value: Any) -> Any:
    """Messages without their ids and empty fields, which would crowd out what they say."""
    if is_conversation(value):
        return [gist(message) for message in value]
    if not _is_message(value):
        return value
    said = {name: value[name] for name in ("name", "content", "tool_calls") if value.get(name)}
    return {"role": role_of(value), **said}


def opening_words(messages: list[dict[str, Any]]) -> str:
    """What the user first asked."""
    asked = (_parts(m["content"], []) for m in messages if role_of(m) == "user")
    return next((text[:200] for parts in asked for _, text in parts if isinstance(text, str)), "")
