"""The model of a message, and the table of them."""

import csv
import io
import json
import operator
import pickle
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, TypedDict

import duckdb
import msgspec
import pandas
import pytest
from anthropic.types import Message as AnthropicMessage
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.load import dumpd
from langchain_core.messages import (
    AIMessage,
    ChatMessage,
    HumanMessage,
    RemoveMessage,
    ToolMessage,
    message_to_dict,
)
from langgraph.graph import MessagesState
from msgspec.structs import replace
from openai.types.chat import ChatCompletion
from openai.types.responses import ResponseFunctionToolCall

import eventstore
from eventstore.toolkit import to_jsonable
from eventstore_projections import (
    Episodes,
    Keys,
    Message,
    Recordings,
    messages,
    read_messages,
    recorded,
)
from eventstore_projections._conversations.conversation import Conversation, conversation_stream
from eventstore_projections.langgraph import EventLogSaver
from eventstore_projections.threads import import_sqlite
from support.cli import run
from support.graphs import chain, chat, config, say

CALL = {"id": "c", "name": "refund", "arguments": {"amount": 5}}
OPENAI_CALL = {
    "id": "c",
    "type": "function",
    "function": {"name": "refund", "arguments": '{"amount": 5}'},
}
TOOL_USE = {"type": "tool_use", "id": "c", "name": "refund", "input": {"amount": 5}}
THINKING = {"type": "thinking", "thinking": "Hm", "signature": "s"}
USAGE = {"input_tokens": 30, "output_tokens": 4, "total_tokens": 34}
ASKED = Message("assistant", "", [CALL], input_tokens=30, output_tokens=4)
LANGCHAIN = AIMessage(
    [TOOL_USE],
    tool_calls=[{"id": "c", "name": "refund", "args": {"amount": 5}}],
    usage_metadata=USAGE,
)
COMPLETION = ChatCompletion(
    id="x",
    object="chat.completion",
    created=0,
    model="m",
    usage={"prompt_tokens": 30, "completion_tokens": 4, "total_tokens": 34},
    choices=[
        {
            "index": 0,
            "finish_reason": "tool_calls",
            "message": {"role": "assistant", "tool_calls": [OPENAI_CALL]},
        }
    ],
)
CLAUDE = AnthropicMessage(
    id="m",
    type="message",
    role="assistant",
    model="m",
    content=[THINKING, {"type": "text", "text": "Sure"}, TOOL_USE],
    usage={"input_tokens": 10, "cache_read_input_tokens": 20, "output_tokens": 4},
)
FUNCTION_CALL = ResponseFunctionToolCall(
    type="function_call", call_id="c", name="refund", arguments='{"amount": 5}'
).model_dump()
FAILED = Message("tool", "No", tool_call_id="c", is_error=True)
BROKEN = Message("assistant", "", [CALL | {"arguments": '{"amo'}], is_error=True)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (HumanMessage("Hi", id="1").model_dump(), [Message("user", "Hi", id="1")]),
        (ChatMessage("Hi", role="critic").model_dump(), [Message("critic", "Hi")]),
        (LANGCHAIN.model_dump(), [ASKED]),
        (message_to_dict(LANGCHAIN), [ASKED]),
        (dumpd(LANGCHAIN), [ASKED]),
        (ToolMessage("No", tool_call_id="c", status="error").model_dump(), [FAILED]),
        (
            AIMessage(
                "", invalid_tool_calls=[{"id": "c", "name": "refund", "args": '{"amo'}]
            ).model_dump(),
            [BROKEN],
        ),
        (
            {
                "type": "ai",
                "content": "",
                "response_metadata": {"token_usage": {"prompt_tokens": 3}},
            },
            [Message("assistant", input_tokens=3)],
        ),
        (("human", "Hi"), [Message("user", "Hi")]),
        ({"role": "developer", "content": "Be brief"}, [Message("system", "Be brief")]),
        (COMPLETION.model_dump(), [ASKED]),
        (
            {
                "role": "assistant",
                "function_call": {"name": "f", "arguments": "{}"},
                "content": None,
            },
            [Message("assistant", "", [{"id": None, "name": "f", "arguments": {}}])],
        ),
        (
            {"role": "tool", "content": "Error: no card", "tool_call_id": "c"},
            [Message("tool", "Error: no card", tool_call_id="c", is_error=True)],
        ),
        ({"role": "tool", "content": "Errors: 0"}, [Message("tool", "Errors: 0")]),
        ({"role": "user", "content": "Error: help"}, [Message("user", "Error: help")]),
        ({"object": "response", "output": [FUNCTION_CALL], "usage": USAGE}, [ASKED]),
        (FUNCTION_CALL | {"arguments": '{"amo'}, [BROKEN]),
        (
            {"type": "function_call_output", "call_id": "c", "output": "Paid"},
            [Message("tool", "Paid", tool_call_id="c")],
        ),
        (
            {"type": "message", "role": "assistant", "content": [{"refusal": "No"}]},
            [Message("assistant", "No")],
        ),
        (
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]},
            [Message("reasoning", "Hm")],
        ),
        (
            {"type": "mcp_call", "id": "c", "server_label": "s", "error": "No"}
            | OPENAI_CALL["function"],
            [Message("assistant", "", [CALL], id="c"), FAILED],
        ),
        (
            CLAUDE.model_dump(exclude_none=True),
            [Message("assistant", "Sure", [CALL], None, False, 30, 4, "m", None, [THINKING])],
        ),
        (
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "c", "content": "No", "is_error": True},
                    {"type": "tool_result", "tool_use_id": "d", "content": [{"text": "Yes"}]},
                    {"type": "text", "text": "Go on"},
                ],
            },
            [FAILED, Message("tool", "Yes", tool_call_id="d"), Message("user", "Go on")],
        ),
        ({"role": "assistant", "refusal": "No"}, [Message("assistant", "No")]),
        (
            {"role": "assistant", "function_call": OPENAI_CALL["function"]},
            [Message("assistant", "", [CALL | {"id": None}])],
        ),
        (
            {"role": "tool", "content": {"paid": 5}, "tool_call_id": "c"},
            [Message("tool", '{"paid": 5}', tool_call_id="c")],
        ),
        (
            {"role": "assistant", "content": [TOOL_USE | {"type": "server_tool_use"}]},
            [Message("assistant", "", [CALL])],
        ),
        (RemoveMessage("1").model_dump(), []),
        (OPENAI_CALL, []),
        ({"type": "post", "content": "Hi"}, []),
        ({"type": "phone_call", "id": "7", "status": "done"}, []),
        ({"role": "admin", "name": "ana"}, []),
        (["user", "assistant"], []),
        ({"role": ["user"], "type": {}, "content": 5, "tool_calls": 1, "object": []}, []),
    ],
)
def test_each_shape_is_read(value, expected):
    found = read_messages(value)  # LangChain makes up an id where none was given
    assert [replace(it, id=None) if "lc_" in (it.id or "") else it for it in found] == expected


FIELDS = (
    "role type content tool_calls function text output call_id usage choices object data summary"
)
WORDS = "user tool ai tool_use tool_result function_call_output mcp_call reasoning response {}"
lookalikes = st.recursive(
    st.sampled_from([None, 1, b"x", *WORDS.split()]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(FIELDS.split()), inner)
    ),
)


@given(lookalikes, st.sampled_from(WORDS.split()), st.sampled_from(["role", "type", "object"]))
def test_data_that_only_resembles_a_message_gives_typed_fields_or_nothing(value, word, field):
    for message in read_messages(dict.fromkeys(FIELDS.split(), value) | {field: word}):
        assert msgspec.convert(msgspec.structs.asdict(message), Message) == message


def turn(role, text):
    return {"role": role, "content": text}


def said(store, **selectors):
    return [(row.text, row.is_current) for row in messages(store, **selectors)]


def test_a_chat_that_is_saved_whole_in_a_key(store):
    keys, history = Keys(store), []
    keys.save("who", {"scope": ("user", "ana")})
    for text in ("yes", "ok", "yes", "ok", "bye"):
        history = [*history, turn("user", text + " " * 600)][-3:]
        keys.save("chat", {"history": history})
    assert [(text.strip(), it) for text, it in said(store)] == [
        ("yes", False),
        ("ok", False),
        ("yes", True),
        ("ok", True),
        ("bye", True),
    ]
    assert [row.offset for row in messages(store, after=3, until=5)] == [4, 5]
    keys.delete("chat")
    assert [row.is_current for row in messages(store)] == [False] * 5


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([["user", "ana"]], []),
        ({"tags": [["user", "ana"], ["system", "linux"]]}, []),
        ([("user", "hi")], ["hi"]),
        ({"messages": [["user", "hi"]]}, ["hi"]),
        ([["user", "hi"], ["assistant", "yo"]], ["hi", "yo"]),
        ([["user", "hi"], ["user", "there"]], ["hi", "there"]),
        ([["system", "Be kind"], turn("user", "hi")], ["Be kind", "hi"]),
    ],
)
def test_the_pairs_of_a_mapping_are_no_messages(store, value, expected):
    Keys(store).save("k", value)
    assert [row.text for row in messages(store)] == expected


def test_a_thread_has_lost_its_tuples_so_the_channel_decides(store):
    pairs = Annotated[list, operator.add]
    state = TypedDict("State", {"tags": pairs, "turns": pairs, "chat": pairs})  # noqa: UP013
    graph = chain(EventLogSaver(store), state, reply=lambda _: {"turns": [("ai", "yo")]})
    graph.invoke({"tags": [["user", "ana"]], "turns": [("user", "hi")]}, config("a"))
    graph.update_state(config("b"), {"chat": [("user", "unanswered")]})
    assert said(store) == [("hi", True), ("yo", True), ("unanswered", True)]


def test_a_recorded_chat_of_lists_is_whole_once_it_has_a_reply(store):
    ask = recorded(lambda turns, tags: None)
    turns = [["user", "hi"], ["assistant", "yo"], ["user", "bye"]]
    with Recordings(store).record("r"):
        for count in (1, 2, 3):
            ask(turns[:count], [["user", "ana"]])
    assert [row.text for row in messages(store)] == ["hi", "yo", "bye"]


def test_your_own_streams_one_message_at_a_time_or_growing(store):
    for count in (1, 2, 3):
        store.append("single", "Said", turn("user", "yes"))
        store.append("growing", "Saved", [turn("user", "yes")] * count)
        store.append("growing", "Noted", {"other": 1})
    assert said(store, stream="single") == said(store, stream="growing") == [("yes", True)] * 3


def test_bytes_that_may_hide_messages_are_counted(store):
    keys, hidden, unreadable = Keys(store), pickle.dumps([turn("user", "hidden")]), []
    keys.save("whole", hidden)
    for number in range(3):
        keys.save("part", {"old": [hidden], "new": turn("user", "shown"), "number": number})
    keys.save("text", b"plain")
    keys.save("image", turn("user", [{"type": "image", "data": b"\xff"}]))
    assert [row.text for row in messages(store, on_unreadable=unreadable.append)] == ["", "shown"]
    assert sorted(unreadable) == ["$key/default/part", "$key/default/whole"]


def test_the_log_shows_what_a_thread_said(store, path):
    say(chat(EventLogSaver(store)), "Where is order 4711?")
    Keys(store).save("k", 1)
    store.append("$thread/odd", "$ThreadStep", {"not": "a step"})
    *steps, key, odd = map(json.loads, run(path, "log", "--json").stdout.splitlines())
    said = [message["content"] for message in steps[-1]["content"]["messages"]]
    assert said == ["Where is order 4711?", "re: Where is order 4711?"]
    assert steps[-1]["data"] == to_jsonable(store.last("$thread/t").data)
    assert "content" not in key and odd["data"] == {"not": "a step"}
    assert "re: Where is order 4711?" in run(path, "log").stdout


def test_only_the_selected_episodes_are_listed(store):
    for user in ("ana", "bo", "ana"):
        Episodes(store).record({"user": user, "chat": [("system", "Be kind"), ("user", user)]})
    assert [row.offset for row in messages(store, episodes={"user": "ana"})] == [1, 1, 3, 3]


def test_conversations_and_threads_on_every_backend(location):
    with eventstore.open(location) as store:
        conversation = Conversation(store, conversation_stream("c"))
        conversation.add([turn("user", "cleared")])
        conversation.clear()
        conversation.add([turn("user", "yes"), turn("user", "yes"), turn("user", "popped")])
        conversation.pop()
        before = store.now()
        say(chat(EventLogSaver(store)), "hello " * 200)
        assert said(store, conversation="c") == [
            ("cleared", False),
            ("yes", True),
            ("yes", True),
            ("popped", False),
        ]
        assert [row.role for row in messages(store, after=before)] == ["user", "assistant"]


TEXTS = ["=1+1", "+1", "-x", "@a", " =b", "\t=c", 'a,"b"\r\nc', "\0\x1b[2J", "日本😀"]


@pytest.fixture
def table(store):
    replies = [
        AIMessage("", tool_calls=[{"id": "c", "name": "f", "args": args}], usage_metadata=USAGE)
        for args in ({"a": 1}, {"a": {"b": ["\x85"]}, "A": None})
    ]
    graph = chain(EventLogSaver(store), MessagesState, reply=lambda _: {"messages": replies})
    graph.invoke({"messages": TEXTS}, config("=cmd"))
    store.append("own", "Said", turn("tool", "Error: \ud800"))


@pytest.mark.parametrize("form", ["json", "csv"])
def test_it_loads_in_pandas_and_duckdb_as_it_is(table, store, path, tmp_path, form):
    (file := tmp_path / f"messages.{form}").write_bytes(
        run(path, "messages", f"--{form}").stdout_bytes
    )
    frame = pandas.read_csv(file) if form == "csv" else pandas.read_json(file, lines=True)
    assert " ".join(frame.columns) == (
        "kind name offset time step node role text tool_calls tool_call_id is_error input_tokens "
        "output_tokens is_current"
    )
    assert (len(frame), frame.input_tokens.sum(), frame.is_error.sum()) == (12, 60, 1)
    query = (
        f"SELECT count(*), sum(output_tokens), count_if(is_current), min(time::date) FROM '{file}'"
    )
    assert duckdb.sql(query).fetchall()[0][:3] == (12, 8, 12)
    assert pandas.DataFrame(messages(store, thread="=cmd")).text[0] == "=1+1"


def test_text_stays_text(table, path):
    printed = run(path, "messages", "--csv", "--thread", "=cmd").stdout_bytes.decode()
    rows = [*csv.DictReader(io.StringIO(printed, newline=""))]
    assert [row["text"] for row in rows[:9]] == [
        *("'" + text for text in TEXTS[:6]),
        TEXTS[6],
        "\\u0000\\u001b[2J",
        TEXTS[8],
    ]
    assert rows[0]["name"] == "'=cmd"
    assert json.loads(json.loads(rows[-1]["tool_calls"])[0]["arguments"])["a"] == {"b": ["\x85"]}
    lines = run(path, "messages", "--json", "--thread", "=cmd").stdout.splitlines()
    assert [json.loads(line)["text"] for line in lines[:9]] == TEXTS
    assert "\x1b" not in run(path, "messages").stdout
    heading, failed = run(path, "messages", "--errors").stdout.splitlines()
    assert heading == "stream own" and failed.endswith("[error]  Error: \\ud800")


def test_the_real_runs_come_back_as_they_were_said(store, real_data):
    lines = (real_data / "agent-runs.jsonl").read_text(encoding="utf-8").split("\n")
    graph = chain(EventLogSaver(store), MessagesState, idle=lambda _: {})
    for past in map(json.loads, filter(None, lines)):
        turns = [it | {"content": it["content"] or ""} for it in past["messages"]]
        for start in range(0, len(turns), 10):
            graph.invoke({"messages": turns[start : start + 10]}, config(past["id"]))
        rows = messages(store, thread=past["id"])
        assert [(row.role, row.text, len(row.tool_calls)) for row in rows] == [
            (it["role"], it["content"], len(it.get("tool_calls") or ())) for it in turns
        ]


def test_an_old_sqlite_file_has_each_message_once(store, real_data, tmp_path):
    import_sqlite(store, shutil.copy(real_data / "sqlite" / "2024-08.db", tmp_path))
    rows = [*messages(store, until=datetime(2025, 1, 1, tzinfo=UTC))]
    assert [row.role for row in rows] == ["user", "assistant"] * 6
    assert sum(row.input_tokens for row in rows) == 775


def test_a_store_of_the_first_release_is_read_without_the_framework(tmp_path):
    copy = shutil.copytree(Path(__file__).parents[1] / "guarantees/format1/store", tmp_path / "s")
    hidden = "dict.fromkeys(['langgraph', 'langchain_core', 'ormsgpack', 'pydantic', 'agents'])"
    script = f"import sys; sys.modules.update({hidden}); import eventstore_tools.__main__"

    def command(*words):
        printed = subprocess.check_output([sys.executable, "-c", script, "--store", copy, *words])
        return [*map(json.loads, printed.splitlines())]

    rows = command("messages", "--json")
    assert {"thread", "conversation"} <= {row["kind"] for row in rows}
    last = [row for row in rows if row["kind"] == "thread"][-1]
    assert last["name"] in {hit["name"] for hit in command("search", "--json", last["text"])}
