"""Words that agents' data is full of: the dictionary with which everything is compressed.

One message is too short to repeat itself, but half of it is the field names that all others have.
These bytes are part of the format. Another vocabulary would need another method byte.
"""

from msgspec.msgpack import encode

_UUID = "00000000-0000-0000-0000-000000000000"

_CHAT_APIS = [
    {"type": "message", "role": "system", "status": "completed", "annotations": []},
    {"type": "output_text", "text": "", "citations": None, "refusal": None, "logprobs": None},
    {"type": "function_call_output", "call_id": "call_", "output": "", "reasoning": ""},
    {"type": "tool_use", "id": "toolu_", "input": {}, "tool_use_id": "", "is_error": False},
    {"stop_reason": "end_turn", "stop_sequence": None, "finish_reason": "stop", "usage": {}},
    {"completion_tokens": 0, "prompt_tokens": 0, "total_tokens": 0, "cached_tokens": 0},
    {"token_usage": {}, "model_provider": "", "model_name": "", "system_fingerprint": "fp_"},
    {"usage_metadata": {"input_tokens": 0, "output_tokens": 0, "input_token_details": {}}},
    {"role": "user", "content": ""},
    {"role": "tool", "tool_call_id": "call_", "name": "", "content": '{"'},
    {"role": "assistant", "content": None, "tool_calls": [{"function": {"arguments": '{"'}}]},
]


def _message(module: str, name: str, **more: object) -> list[object]:
    fields: dict[str, object] = {"content": "", "additional_kwargs": {}, "response_metadata": {}}
    fields |= {"type": module, "name": None, "id": _UUID, **more}
    return [f"langchain_core.messages.{module}", name, fields, "model_validate_json"]


_CALL = {"name": "", "args": {}, "id": "call_", "type": "tool_call"}
_LANGCHAIN = [
    _message("system", "SystemMessage"),
    _message("human", "HumanMessage"),
    _message("tool", "ToolMessage", tool_call_id="call_", artifact=None, status="success"),
    _message("ai", "AIMessage", tool_calls=[_CALL], invalid_tool_calls=[], usage_metadata=None),
    _message("ai", "AIMessage", tool_calls=[], invalid_tool_calls=[], usage_metadata=None),
]

_VERSIONS = {"__start__": 2, "messages": 3, "branch:to:agent": 3, "branch:to:tools": 3}
_OUR_EVENTS = [
    ["$key/default/", "$StateSaved", 1, None, {"session": "", "expires_at": ""}],
    ["$thread/", "$ThreadWrites", 1, None, {"id": _UUID, "task": "", "path": "~__pregel_pull, "}],
    ["$ThreadStep", 1, None, {"id": _UUID, "parent": _UUID, "ts": "", "metadata": {}}],
    ["+00:00", "metadata", {"source": "loop", "step": 0, "parents": {}}, {"source": "input"}],
    [4, _VERSIONS, {"__input__": {}, "__start__": {"__start__": 1}, "__interrupt__": {}}],
    ["messages", {}, ["messages", "branch:to:"], 0, "messages", [0, []], ["null", b""]],
    [b"\x00\x92", b"\x00\x00", b"\x00\x91", b"\x00\x92\xa4null\xc4\x00"],  # parts of a root
]

VOCABULARY = encode([_CHAT_APIS, _LANGCHAIN, _OUR_EVENTS])
