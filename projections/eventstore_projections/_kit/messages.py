"""One model of a message, read from the plain data that any framework leaves.

A *shape* is a function that is given a dict, and returns the messages in it, or ``None`` if the
dict is not of that shape. To read another framework, add its shape to ``_SHAPES``.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from eventstore.toolkit import to_jsonable
from eventstore_projections._kit import adk_messages, claude_messages, pydantic_ai_messages

Fields = dict[Any, Any]
Status = Literal["current", "removed", "abandoned", "subagent"]

_ROLES = {
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "ai", "AIMessageChunk"], "assistant"),
    **dict.fromkeys(["system", "developer"], "system"),
    **dict.fromkeys(["tool", "function"], "tool"),
}
_HOSTED_CALLS = frozenset(
    f"{tool}_call"
    for tool in ("web_search", "file_search", "code_interpreter", "image_generation", "mcp")
)
_HOSTED_BLOCKS = ("server_tool_use", "mcp_tool_use", "server_tool_call")
_CALL_BLOCKS = ("tool_use", "tool_call", "function_call")
# Where a format has no field for it, this is how frameworks and tools tell a model of a failure.
_FAILURE = re.compile(
    r"\s*(\w*(Error|Exception)|ERROR|error):|Error (invoking|executing) tool"
    r"|An error occurred while running the tool|Traceback \(most recent call last\)"
)


class Message(msgspec.Struct, frozen=True):
    """What was said, whichever framework wrote it down."""

    role: str
    """``user``, ``assistant``, ``system``, ``tool``, ``reasoning``, or a role of your own."""
    text: str = ""
    tool_calls: list[dict[str, Any]] = []
    """Each has ``id``, ``name`` and ``arguments``. Those of an invalid call are its text."""
    tool_call_id: str | None = None
    is_error: bool = False
    """Whether a tool failed, or a call to one was invalid."""
    input_tokens: int = 0
    output_tokens: int = 0
    id: str | None = None
    name: str | None = None
    """Of the tool or the speaker."""
    blocks: list[Any] = []
    """The parts that are not text, such as images and thinking, as they were written."""


class MessageRow(NamedTuple):
    """A message, and where it was said. ``arguments`` of its tool calls are JSON text."""

    kind: str
    name: str
    offset: int
    time: datetime
    step: int | None
    node: str | None
    """In a sub-agent, the nodes on the way down to it, joined by ``/``."""
    role: str
    text: str
    tool_calls: list[dict[str, Any]]
    tool_call_id: str | None
    is_error: bool
    input_tokens: int
    output_tokens: int
    is_current: bool
    """Whether the conversation holds it now."""
    status: Status
    """If it does not: it was ``removed``, or said on an ``abandoned`` fork or in a ``subagent``."""
    id: str | None


class Said(msgspec.Struct):
    """A message at its place in a stream, as a kind reports it."""

    message: Message
    offset: int
    time: datetime
    status: Status = "current"
    step: int | None = None
    node: str | None = None


def to_row(kind: str, name: str, said: Said) -> MessageRow:
    it = said.message
    calls = [call | {"arguments": _as_text(call["arguments"])} for call in it.tool_calls]
    place = kind, name, said.offset, said.time, said.step, said.node
    content = it.role, it.text, calls, it.tool_call_id, it.is_error
    counts = it.input_tokens, it.output_tokens
    return MessageRow(*place, *content, *counts, said.status == "current", said.status, it.id)


def read_messages(value: Any) -> list[Message]:
    """The messages that a value is: none, one, or several, as with a block for each tool result."""
    if isinstance(value, list | tuple) and len(value) == 2:
        role, content = value
        is_pair = isinstance(role, str) and role in _ROLES and isinstance(content, str | list)
        if is_pair and not (isinstance(content, str) and content in _ROLES):  # not a list of roles
            value = {"role": role, "content": content}
    if isinstance(value, dict):
        for shape in _SHAPES:
            if (found := shape(value)) is not None:
                return found
    return []


def _chat(fields: Fields) -> list[Message] | None:
    """LangChain's classes, OpenAI's chat dicts and Anthropic's messages differ only in details."""
    if fields.keys().isdisjoint(("content", "tool_calls", "function_call", "refusal")):
        return None
    role = _text(fields.get("role")) or _ROLES.get(_text(fields.get("type")) or "")
    if not role:
        return None
    if not isinstance(content := fields.get("content"), str | list | None):
        if _ROLES.get(role) != "tool":
            return None
        content = _as_text(content)  # what the tool returned, before anyone made text of it
    blocks = content if isinstance(content, list) else [content or fields.get("refusal") or ""]
    results = [*map(_result, _of_type(blocks, ("tool_result",)))]
    invalid = _dicts(fields.get("invalid_tool_calls"))
    given = [*_dicts(fields.get("tool_calls")), *_dicts([fields.get("function_call")]), *invalid]
    own = given or _of_type(blocks, _CALL_BLOCKS)  # LangChain has both
    calls = [*map(_call, [*_of_type(blocks, _HOSTED_BLOCKS), *own])]
    text, others = _split(blocks)
    if results and not (text or others or calls):
        return results
    role = _ROLES.get(role, role)
    has_failed = fields.get("status") == "error" or (role == "tool" and _FAILURE.match(text))
    is_invalid = invalid or any(isinstance(call["arguments"], str) for call in calls)
    id, name, answered = (_text(fields.get(key)) for key in ("id", "name", "tool_call_id"))
    is_error = bool(has_failed or is_invalid)
    return [
        *results,
        Message(role, text, calls, answered, is_error, *_tokens(fields), id, name, others),
    ]


def _responses_item(fields: Fields) -> list[Message] | None:
    """What OpenAI's Responses have besides messages, and so its Agents SDK."""
    type, id = _text(fields.get("type")) or "", _text(fields.get("id"))
    if type == "reasoning" and "summary" in fields:
        return [Message("reasoning", _split(fields["summary"] or fields.get("content"))[0], id=id)]
    has_failed = fields.get("status") == "failed" or bool(fields.get("error"))
    if type.endswith("_call_output") and "call_id" in fields:
        found = _result({"content": fields.get("output"), "tool_use_id": fields["call_id"]})
        return [replace(found, is_error=found.is_error or has_failed)]
    if type not in _HOSTED_CALLS and not (type.endswith("_call") and "call_id" in fields):
        return None
    call = _call({"name": type.removesuffix("_call")} | fields)
    is_invalid = "arguments" in fields and isinstance(call["arguments"], str)
    asked = Message("assistant", "", [call], is_error=has_failed or is_invalid, id=id)
    if type == "mcp_call" and (output := fields.get("output") or fields.get("error")):
        found = _result({"content": output, "tool_use_id": id, "is_error": has_failed})
        return [replace(asked, is_error=is_invalid), found]
    return [asked]


def _response(fields: Fields) -> list[Message] | None:
    """A whole answer of OpenAI's, whose usage stands beside its messages."""
    if fields.get("object") == "chat.completion":
        items = [choice.get("message") for choice in _dicts(fields.get("choices"))]
    elif fields.get("object") == "response":
        items = [*_dicts(fields.get("output"))]
    else:
        return None
    *first, last = [it for item in items for it in read_messages(item)] or [Message("assistant")]
    input_tokens, output_tokens = _tokens(fields)
    return [*first, replace(last, input_tokens=input_tokens, output_tokens=output_tokens)]


def _wrapped(fields: Fields) -> list[Message] | None:
    """LangChain's ``message_to_dict`` and ``dumpd``."""
    inner = fields.get("kwargs") if "lc" in fields else fields.get("data")
    if isinstance(inner, dict) and fields.get("type") in ("constructor", inner.get("type", "")):
        return _chat(inner)
    return None


def _translated(fields: Fields) -> list[Message] | None:
    """The frameworks whose own modules put their messages as chat dicts."""
    for module in (pydantic_ai_messages, adk_messages, claude_messages):
        if (chats := module.as_chats(fields)) is not None:
            return [message for chat in chats for message in _chat(chat) or ()]
    return None


_SHAPES: list[Callable[[Fields], list[Message] | None]] = [
    _chat,
    _responses_item,
    _response,
    _wrapped,
    _translated,
]


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(to_jsonable(value), ensure_ascii=False)


def _dicts(items: Any) -> list[Fields]:
    return [it for it in items if isinstance(it, dict)] if isinstance(items, list | tuple) else []


def _of_type(blocks: list[Any], types: tuple[str, ...]) -> list[Fields]:
    return [it for it in blocks if isinstance(it, dict) and it.get("type") in types]


def _split(content: Any) -> tuple[str, list[Any]]:
    """The text of some blocks, and those that are neither text, a call nor a result."""
    texts, others = [], []
    for block in content if isinstance(content, list) else [content or ""]:
        text = block.get("text", block.get("refusal")) if isinstance(block, dict) else block
        if isinstance(text, str):
            texts.append(text)
        elif not _of_type([block], (*_CALL_BLOCKS, *_HOSTED_BLOCKS, "tool_result")):
            others.append(block)
    return "\n".join(filter(None, texts)), others


def _result(block: Fields) -> Message:
    text, others = _split(block.get("content"))
    is_error = bool(block.get("is_error") or _FAILURE.match(text))
    return Message("tool", text, [], _text(block.get("tool_use_id")), is_error, blocks=others)


def _call(call: Fields) -> dict[str, Any]:
    named = call["function"] if isinstance(call.get("function"), dict) else call
    key = next((key for key in ("args", "arguments", "input", "action") if key in named), None)
    arguments = named.get(key) or {}
    if isinstance(arguments, str) and key == "input":  # a tool that takes free text
        arguments = {key: arguments}
    elif isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    id = _text(call.get("call_id")) or _text(call.get("id"))
    return {"id": id, "name": _text(named.get("name")), "arguments": arguments}


def _tokens(fields: Fields) -> tuple[int, int]:
    """Cached input counts as input. Anthropic alone leaves it out of ``input_tokens``."""
    usage = next(_usages(fields), {})

    def total(*names: str) -> int:
        return sum(count for name in names if type(count := usage.get(name)) is int)

    cached = total("cache_creation_input_tokens", "cache_read_input_tokens")
    return (
        total("prompt_tokens") or total("input_tokens") + cached,
        total("completion_tokens") or total("output_tokens"),
    )


def _usages(fields: Fields) -> Iterator[Fields]:
    yield from _dicts([fields.get("usage_metadata"), fields.get("usage")])
    for metadata in _dicts([fields.get("response_metadata")]):  # before LangChain had a field
        yield from _dicts([metadata.get("token_usage"), metadata.get("usage")])
