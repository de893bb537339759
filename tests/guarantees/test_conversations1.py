"""The frameworks' conversations, as they were first stored, mean the same for ever."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest
from google.adk.events import Event

import eventstore
from eventstore_projections.claude_agent_sdk import EventLogSessionStore
from eventstore_projections.google_adk import EventLogSessionService
from eventstore_projections.pydantic_ai import EventLogConversationStore
from support.transcripts import asked

FRAMEWORKS = ["pydantic", "pydantic_ai", "google.adk", "claude_agent_sdk"]


@pytest.fixture
def old(path):
    eventstore.import_log(Path(__file__).parent / "conversations1" / "export.jsonl", path)
    with eventstore.open(path) as store:
        yield store
        assert store.verify().ok


def test_the_frameworks_go_on_in_an_old_store(old):
    async def main():
        head, conversations = old.head, EventLogConversationStore(old)
        listed = await conversations.list_conversations(scope="ana")
        assert [(it.conversation_id, it.title) for it in listed] == [
            ("a", "Greetings"),
            ("b", None),
        ]

        service = EventLogSessionService(old)
        session = await service.get_session(app_name="shop", user_id="ana", session_id="s")
        assert session.state == {"first": b"1", "app:open": True, "user:town": "Bergen"}
        assert [event.content.parts[0].text for event in session.events] == ["Hei"]

        transcripts, key = EventLogSessionStore(old), {"project_key": "p", "session_id": "c"}
        await transcripts.append(key, [asked("q", None, "Hola")])
        assert old.head == head
        assert [entry["uuid"] for entry in await transcripts.load(key)] == ["q", "a"]
        assert await transcripts.list_subkeys(key) == ["subagents/agent-1"]
        (summary,) = await transcripts.list_session_summaries("p")
        assert summary["data"]["first_prompt"] == "Hola"

        await service.append_event(session, Event(author="user"))
        tip, revision = listed[0].branches[0], listed[0].revision
        back = await conversations.branch("a", from_entry=tip, expected_revision=revision)
        assert [it.parts[0].content for it in back.messages] == ["Hi", "Hello"]
        assert back.messages == (await conversations.load("b")).messages

    asyncio.run(main())


def test_they_are_read_and_erased_without_the_frameworks(old):
    script = f"""
import json, sys
sys.modules.update(dict.fromkeys({FRAMEWORKS}))
import eventstore, eventstore_tools.ui._app
from eventstore_projections import messages, search
from eventstore_projections.kinds import select

with eventstore.open(sys.argv[1]) as store:
    rows = [[it.name, it.text, it.status, it.input_tokens] for it in messages(store)]
    hits = [[it.kind, it.name] for it in search(store, "bergen|greetings|hola", regex=True)]
    select(store, conversation="c", conversations="shop/").erase(store)
    extras = []
    for name in ("pydantic_ai", "google_adk", "claude_agent_sdk"):
        try:
            __import__("eventstore_projections." + name)
        except eventstore.MissingExtraError as error:
            extras.append(error.args[1])
print(json.dumps([rows, hits, extras]))
"""
    printed = subprocess.check_output([sys.executable, "-c", script, old.location])
    rows, hits, extras = json.loads(printed)
    assert rows == [
        ["shop/ana/s", "Hei", "current", 0],
        ["p/c", "Hola", "current", 0],
        ["p/c", "Buenas", "current", 110],
        ["p/c", "Mira", "subagent", 0],
        ["a", "Hi", "current", 0],
        ["a", "Hello", "abandoned", 20],
        ["b", "Hi", "current", 0],
        ["b", "Hello", "current", 0],
    ]
    assert hits == [
        ["conversation", "p/c"],
        ["conversation", "shop/ana/s"],
        ["shared value", "shop/ana/user:town"],
        ["conversation", "a"],
    ]
    assert old.streams("$adk") == old.streams("$claude") == []
    assert extras == ["pydantic-ai", "google-adk", "claude-agent-sdk"]
