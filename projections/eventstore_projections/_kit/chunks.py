"""A model's answer that came as a stream of chunks, put together as one chat dict.

OpenAI's chat completions, Anthropic's events and LangChain's chunks all send the text and each tool
call's arguments in parts. Other streams end with the whole message, and need nothing here.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

from eventstore_projections._kit.chat_dicts import Fields, as_text, fields_of

_ANTHROPIC = ("message_", "content_block_")


def join_chunks(items: Any) -> list[Any]:
    """The items of a stream that are no chunks, and then the answers that the others make up."""
    others, answers = _read(items)
    return [*others, *(answer.as_chat() for answer in answers)]


def joined_texts(items: Any) -> list[str]:
    """Each text that a stream sent in parts, be they chunks or plain strings."""
    others, answers = _read(items)
    texts = ["".join(item for item in others if isinstance(item, str))]
    for answer in answers:
        texts += ["".join(answer.texts), *(call["arguments"] for call in answer.calls.values())]
    return [*filter(None, texts)]


def _read(items: Any) -> tuple[list[Any], list[_Answer]]:
    answers: dict[str, _Answer] = defaultdict(_Answer)
    others, started = [], ""
    for item in _list(items):
        fields = fields_of(item)
        type = as_text(fields.get("type"))
        if fields.get("object") == "chat.completion.chunk":
            _add_openai(answers, fields)
        elif type == "AIMessageChunk":
            _add_langchain(answers[as_text(fields.get("id"))], fields)
        elif type == "message_start" or (started and type.startswith(_ANTHROPIC)):
            started = as_text(fields_of(fields.get("message")).get("id")) or started or type
            _add_anthropic(answers[started], fields)
        else:
            others.append(item)
    return others, [*answers.values()]


class _Answer:
    def __init__(self) -> None:
        self.texts: list[str] = []
        self.calls: dict[str, dict[str, str]] = {}
        self.usage: Counter[str] = Counter()

    def add_to_call(self, index: Any, **parts: Any) -> None:
        call = self.calls.setdefault(as_text(index), dict.fromkeys(parts, ""))
        for name, part in parts.items():
            call[name] += as_text(part)

    def as_chat(self) -> Fields:
        content, calls = "".join(self.texts), [*self.calls.values()]
        return {"role": "assistant", "content": content, "tool_calls": calls, "usage": self.usage}


def _add_openai(answers: dict[str, _Answer], chunk: Fields) -> None:
    for choice in map(fields_of, _list(chunk.get("choices"))):
        answer = answers[as_text([chunk.get("id"), choice.get("index") or 0])]
        delta = fields_of(choice.get("delta"))
        answer.texts.append(as_text(delta.get("content") or delta.get("refusal")))
        for call in map(fields_of, _list(delta.get("tool_calls"))):
            named = fields_of(call.get("function"))
            parts = {"name": named.get("name"), "arguments": named.get("arguments")}
            answer.add_to_call(call.get("index"), id=call.get("id"), **parts)
    if usage := _counts(chunk.get("usage")):  # the total so far
        answers[as_text([chunk.get("id"), 0])].usage |= usage


def _add_langchain(answer: _Answer, chunk: Fields) -> None:
    content = chunk.get("content")
    for block in content if isinstance(content, list) else [content]:
        answer.texts.append(as_text(block.get("text") if isinstance(block, dict) else block))
    for call in map(fields_of, _list(chunk.get("tool_call_chunks"))):
        parts = {"id": call.get("id"), "name": call.get("name"), "arguments": call.get("args")}
        answer.add_to_call(call.get("id") if call.get("index") is None else call["index"], **parts)
    answer.usage += _counts(chunk.get("usage_metadata"))  # each chunk's own


def _add_anthropic(answer: _Answer, event: Fields) -> None:
    # Its SDK repeats a block or the message when that ends.
    block = fields_of(event.get("content_block")) if event["type"].endswith("_start") else {}
    delta = fields_of(event.get("delta"))
    answer.texts.append(as_text(block.get("text") or delta.get("text")))
    if "name" in block or "partial_json" in delta:
        parts = {"name": block.get("name"), "arguments": delta.get("partial_json")}
        answer.add_to_call(event.get("index"), id=block.get("id"), **parts)
    answer.usage |= _counts(fields_of(event.get("message", event)).get("usage"))


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _counts(usage: Any) -> Counter[str]:
    return Counter({name: n for name, n in fields_of(usage).items() if type(n) is int})
