"""Made ``conversations1/``. Never run it again: users' stores stay too."""

import asyncio
from pathlib import Path

from google.adk.events import Event
from pydantic_ai import Conversation, ModelRequest, ModelResponse, RequestUsage, TextPart

import eventstore
from eventstore_projections.claude_agent_sdk import EventLogSessionStore
from eventstore_projections.google_adk import EventLogSessionService
from eventstore_projections.pydantic_ai import EventLogConversationStore
from support.transcripts import answer, asked, text


async def write(store):
    conversations = EventLogConversationStore(store)
    usage = RequestUsage(input_tokens=20, output_tokens=5)
    said = [ModelRequest.user_text_prompt("Hi"), ModelResponse([TextPart("Hello")], usage=usage)]
    await conversations.save(chat := Conversation(conversation_id="a", messages=said), scope="ana")
    await conversations.update("a", title="Greetings")
    await conversations.fork("a", new_conversation_id="b")
    await conversations.branch("a", at=1, expected_revision=chat.revision)

    service = EventLogSessionService(store)
    state = {"first": b"1", "app:open": True}
    session = await service.create_session(
        app_name="shop", user_id="ana", session_id="s", state=state
    )
    event = Event(id="e", author="user", message="Hei", state={"user:town": "Bergen"}, timestamp=1)
    await service.append_event(session, event)

    transcripts, key = EventLogSessionStore(store), {"project_key": "p", "session_id": "c"}
    await transcripts.append(key, [asked("q", None, "Hola"), answer("a", "q", "m", text("Buenas"))])
    await transcripts.append(key | {"subpath": "subagents/agent-1"}, [asked("h", None, "Mira")])


if __name__ == "__main__":
    (folder := Path(__file__).parent / "conversations1").mkdir()
    with eventstore.open() as store, open(folder / "export.jsonl", "wb") as export:
        asyncio.run(write(store))
        store.export(export)
