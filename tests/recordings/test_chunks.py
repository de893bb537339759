"""A streamed answer is one message, whichever SDK cut it up."""

import pytest
from anthropic.types import RawMessageStreamEvent
from langchain_core.messages import AIMessageChunk
from openai.types.chat import ChatCompletionChunk
from pydantic import TypeAdapter

from eventstore_projections import Recordings, messages, recorded, search

TEXTS, ARGUMENTS = ["Let me ", "look."], ['{"order": ', "4711}"]


def from_openai():
    def chunk(delta=None, usage=None):
        choices = [{"index": 0, "delta": delta}] if delta else []
        head = {"id": "a", "object": "chat.completion.chunk", "created": 0, "model": "m"}
        return ChatCompletionChunk(**head, choices=choices, usage=usage)

    yield from (chunk({"content": text}) for text in TEXTS)
    yield chunk({"tool_calls": [{"index": 0, "id": "c", "function": {"name": "find"}}]})
    for part in ARGUMENTS:
        yield chunk({"tool_calls": [{"index": 0, "function": {"arguments": part}}]})
    yield chunk(usage={"prompt_tokens": 7, "completion_tokens": 5, "total_tokens": 12})


def from_anthropic():
    def event(type, **fields):
        return TypeAdapter(RawMessageStreamEvent).validate_python({"type": type, **fields})

    head = {"id": "a", "type": "message", "role": "assistant", "model": "m", "content": []}
    yield event("message_start", message=head | {"usage": {"input_tokens": 7, "output_tokens": 1}})
    yield event("content_block_start", index=0, content_block={"type": "text", "text": ""})
    for text in TEXTS:
        yield event("content_block_delta", index=0, delta={"type": "text_delta", "text": text})
    call = {"type": "tool_use", "id": "c", "name": "find", "input": {}}
    yield event("content_block_start", index=1, content_block=call)
    for part in ARGUMENTS:
        delta = {"type": "input_json_delta", "partial_json": part}
        yield event("content_block_delta", index=1, delta=delta)
    yield event("message_delta", delta={"stop_reason": "tool_use"}, usage={"output_tokens": 5})
    yield event("message_stop")


def from_langchain():
    def usage(input, output):
        return {"input_tokens": input, "output_tokens": output, "total_tokens": input + output}

    yield AIMessageChunk(TEXTS[0], id="a", usage_metadata=usage(7, 1))
    yield AIMessageChunk([{"type": "text", "text": TEXTS[1], "index": 0}], id="a")
    yield AIMessageChunk("", id="a", tool_call_chunks=[{"index": 1, "id": "c", "name": "find"}])
    for part in ARGUMENTS:
        call = {"index": 1, "args": part}
        yield AIMessageChunk("", id="a", tool_call_chunks=[call], usage_metadata=usage(0, 2))


@pytest.mark.parametrize("chunks", [from_openai, from_anthropic, from_langchain])
def test_chunks_make_one_message_that_the_next_call_does_not_repeat(store, chunks):
    @recorded
    def ask(chat):
        if len(chat) == 1:
            yield from (chunk.model_dump() for chunk in chunks())

    call = {"id": "c", "name": "find", "arguments": "".join(ARGUMENTS)}
    chat = [{"role": "user", "content": "Where is it?"}]
    with Recordings(store).record("r"):
        list(ask(chat))
        list(ask([*chat, {"role": "assistant", "content": "Let me look.", "tool_calls": [call]}]))
    _, answer = messages(store)
    assert (answer.step, answer.text, answer.tool_calls) == (1, "Let me look.", [call])
    assert (answer.input_tokens, answer.output_tokens, answer.is_error) == (7, 5, False)
    assert [hit.offset for hit in search(store, "me look")] == [answer.offset]


def test_a_phrase_is_found_across_the_strings_of_streams_that_are_much_alike(store):
    @recorded
    def speak(last):
        yield from (f"word{n} " for n in range(3000))
        yield last

    with Recordings(store).record("r"):
        list(speak("one"))
        list(speak("two"))
    assert len([*search(store, "word2999 one")]) == len([*search(store, "word2999 two")]) == 1
