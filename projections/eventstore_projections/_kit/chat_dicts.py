"""For putting a framework's messages as the chat dicts that ``messages`` reads.

What is read may be anybody's data that happens to look alike, so no field's type is trusted.
"""

from __future__ import annotations

import json
from typing import Any

from eventstore.toolkit import to_jsonable

Fields = dict[Any, Any]


def fields_of(value: Any) -> Fields:
    return value if isinstance(value, dict) else {}


def as_text(value: Any) -> str:
    if isinstance(value, str | None):
        return value or ""
    return json.dumps(to_jsonable(value), ensure_ascii=False)


def tool_call(id: Any, name: Any, arguments: Any) -> Fields:
    """A block of an assistant's content."""
    return {"type": "tool_call", "id": id, "name": name, "args": arguments}


def tool_result(id: Any, name: Any, content: Any, has_failed: bool) -> Fields:
    chat = {"role": "tool", "tool_call_id": id, "name": name, "content": as_text(content)}
    return chat | {"status": "error" if has_failed else "success"}


def add_block(chats: list[Fields], role: str, block: Any) -> None:
    """To the last message, unless that is another's."""
    if not chats or chats[-1]["role"] != role:
        chats.append({"role": role, "content": []})
    chats[-1]["content"].append(block)


def add_usage(chats: list[Fields], input_tokens: Any, output_tokens: Any) -> None:
    """To the model's last message. An answer that cost tokens is a message, though empty."""
    if input_tokens or output_tokens:
        if not (own := [chat for chat in chats if chat["role"] == "assistant"]):
            chats += (own := [{"role": "assistant", "content": []}])
        own[-1]["usage"] = {"input_tokens": input_tokens, "output_tokens": output_tokens}
