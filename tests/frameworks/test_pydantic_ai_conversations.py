import asyncio
import random
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime

import pytest
from pydantic_ai import (
    Agent,
    BinaryImage,
    Conversation,
    DeferredToolRequests,
    ModelRequest,
    ModelResponse,
    ModelRetry,
    RequestUsage,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserError,
    UserPromptPart,
)
from pydantic_ai.conversation_store import ConversationConflict, InMemoryConversationStore
from pydantic_ai.models.function import FunctionModel

import eventstore
from eventstore import InvalidValueError
from eventstore_projections import Retention, messages, search
from eventstore_projections.kinds import built_in_projections, select
from eventstore_projections.pydantic_ai import EventLogConversationStore

TIME = datetime(2025, 1, 1, tzinfo=UTC)


def ask(words):
    return ModelRequest([UserPromptPart(words, timestamp=TIME)])


def reply(words):
    usage = RequestUsage(input_tokens=20, output_tokens=5)
    return ModelResponse([TextPart(words)], usage=usage, timestamp=TIME)


def chat(id, *said):
    return Conversation(conversation_id=id, messages=list(said))


def test_an_agent_goes_on_from_a_call_that_waited_for_approval(location):
    script = [
        [ThinkingPart("Hm"), ToolCallPart("refund", '{"amount": 500}', "c1")],
        [ToolCallPart("refund", {"amount": 5}, "c2")],
        [TextPart("Refunded.")],
    ]
    usage = RequestUsage(input_tokens=20, output_tokens=5)
    model = FunctionModel(lambda *_: ModelResponse(script.pop(0), usage=usage))
    agent = Agent(model, system_prompt="Be brief.", output_type=[str, DeferredToolRequests])

    @agent.tool_plain(requires_approval=True)
    def refund(amount: int):
        if amount > 100:
            raise ModelRetry("Too much.")
        return {"paid": amount}

    async def main(first, second):
        photo = BinaryImage(b"\x89PNG\xff", media_type="image/png")
        result = await agent.run(["Refund this", photo], conversation=chat("c"))
        for _ in range(2):
            await first.save(result)
            loaded = await second.load("c")
            assert loaded == result.conversation
            approved = loaded.deferred_tool_requests.build_results(approve_all=True)
            result = await agent.run(conversation=loaded, deferred_tool_results=approved)
        await second.save(result)
        assert await first.load("c") == result.conversation

    with eventstore.open(location) as store, eventstore.open(location) as other:
        asyncio.run(main(EventLogConversationStore(store), EventLogConversationStore(other)))
        rows = [*messages(store, conversation="c")]
        assert store.verify(projections=built_in_projections(store)).ok
    assert [(row.role, row.text, row.tool_call_id, row.is_error) for row in rows] == [
        ("system", "Be brief.", None, False),
        ("user", "Refund this", None, False),
        ("assistant", "", None, False),
        ("tool", "Too much.", "c1", True),
        ("assistant", "", None, False),
        ("tool", '{"paid": 5}', "c2", False),
        ("assistant", "Refunded.", None, False),
    ]
    assert rows[2].tool_calls == [{"id": "c1", "name": "refund", "arguments": '{"amount": 500}'}]
    assert all(row.is_current for row in rows) and sum(row.input_tokens for row in rows) == 60


async def random_call(conversations, rng, kept):
    """Ids and revisions are random, so answers are given without them."""
    id, other, scope = rng.choice("abc"), rng.choice("abc"), rng.choice([None, None, "ana", ""])
    number, words, limit = rng.randrange(4), str(rng.random()), rng.choice([None, None, 0, 1, 3])
    record = await conversations.read_record(id)
    revision, tip = record and record.revision, record and next(iter(record.branches), None)
    match rng.choice(
        [*["add"] * 4, "rewrite", "stale", "branch", "back", "fork", "update", "delete"]
    ):
        case "add":
            kept[id] = await conversations.load(id, limit=limit) or chat(id)
            kept[id].messages += [ask(words), reply(words)]
            await conversations.save(kept[id], scope=scope)
        case "rewrite":
            loaded = await conversations.load(id) or chat(id)
            said = [*loaded.messages[:number], ask(words)]
            await conversations.save(replace(chat(id, *said), revision=revision))
        case "stale":
            await conversations.save(kept.get(id) or chat(id))
        case "branch":
            await conversations.branch(id, at=number, expected_revision=revision)
        case "back":
            await conversations.branch(id, from_entry=tip, expected_revision=revision)
        case "fork":
            await conversations.fork(id, from_entry=tip, new_conversation_id=other, scope=scope)
        case "update":
            await conversations.update(id, metadata={"on": date(2025, 1, 1 + number)})
            await conversations.update(id, title=words, expected_title=None, scope=scope)
        case "delete":
            await conversations.delete(id, scope=scope)
    return [
        (
            (it.conversation_id, it.scope, it.title, it.metadata, it.forked_from),
            [[e.message for e in await conversations.read_history(head)] for head in it.branches],
            (await conversations.load(it.conversation_id, limit=limit)).messages,
        )
        for it in await conversations.list_conversations(scope=scope, limit=limit)
    ]


def test_it_answers_as_the_in_memory_store_does(store):
    async def answers(conversations):
        found, kept = [], {}
        for seed in range(250):
            try:
                found.append(await random_call(conversations, random.Random(seed), kept))
            except UserError as error:
                found.append(type(error))
        return found

    theirs = asyncio.run(answers(InMemoryConversationStore()))
    assert asyncio.run(answers(EventLogConversationStore(store))) == theirs
    assert ConversationConflict in theirs and sum(isinstance(it, list) for it in theirs) > 100


def test_a_fork_outlives_its_source_and_counts_no_tokens_twice(store):
    conversations = EventLogConversationStore(store)

    async def main():
        await conversations.save(source := chat("a", ask("one"), reply("two"), ask("secret")))
        await conversations.update("a", title="walrus")
        fork = await conversations.fork("a", at=2, new_conversation_id="b")
        await conversations.branch("a", at=2, expected_revision=source.revision)
        assert [(row.name, row.text, row.status, row.input_tokens) for row in messages(store)] == [
            ("a", "one", "current", 0),
            ("a", "two", "current", 20),
            ("a", "secret", "abandoned", 0),
            ("b", "one", "current", 0),
            ("b", "two", "current", 0),
        ]
        assert [hit.path for hit in search(store, "walrus")] == [("title",)]
        selection = select(store, conversation="a")
        assert selection.traces == ["the messages that 'b' shares with it by a fork"]
        selection.erase(store)
        assert (await conversations.load("a"), await conversations.load("b")) == (None, fork)
        assert not any(search(store, "secret"))
        with pytest.raises(ConversationConflict):
            await conversations.save(source)

    asyncio.run(main())


def test_a_history_with_an_erased_message_is_refused(store):
    conversations = EventLogConversationStore(store)

    async def main():
        await conversations.save(chat("a", ask("one"), reply("two"), ask("three")))
        store.erase(offsets=[next(search(store, "two")).offset])
        with pytest.raises(LookupError, match="erased"):
            await conversations.load("a")
        assert (await conversations.load("a", limit=1)).messages == [ask("three")]
        await conversations.delete("a")
        assert store.streams("$pydantic-ai") == []

    asyncio.run(main())


@pytest.mark.parametrize("content", [object(), "\ud800"], ids=["object", "surrogate"])
def test_what_could_not_be_loaded_is_not_saved(store, content):
    bad = chat("a", ask("fine"), ModelRequest([ToolReturnPart("tool", content)]))
    with pytest.raises(InvalidValueError):
        asyncio.run(EventLogConversationStore(store).save(bad))
    assert (store.head, bad.revision) == (0, None)


def test_an_idle_conversation_is_dropped_whole_though_a_checkpoint_spares_some(store, clock):
    conversations = EventLogConversationStore(store)

    async def main():
        await conversations.save(old := chat("a", ask("one")), scope="ana")
        store.checkpoint()
        clock.advance(61)
        Retention(conversations_idle_for=60).prune(store)
        assert await conversations.list_conversations(scope="ana") == []
        with pytest.raises(ConversationConflict):
            await conversations.save(old)
        await conversations.save(new := chat("a", ask("two")))
        assert await conversations.load("a") == new

    asyncio.run(main())


def test_two_processes_lose_no_turn(location, in_two_processes):
    async def talk(store, n):
        conversations, done = EventLogConversationStore(store), 0
        while done < 10:
            loaded = await conversations.load("c", limit=1) or chat("c")
            loaded.messages.append(ask(f"{n} {done}"))
            with suppress(ConversationConflict):
                await conversations.save(loaded)
                await conversations.update(
                    "c", **({"title": str(done)} if n else {"metadata": {"n": done}})
                )
                done += 1

    in_two_processes(location, talk)
    with eventstore.open(location, readonly=True) as store:
        conversations = EventLogConversationStore(store)
        said = [it.parts[0].content for it in asyncio.run(conversations.load("c")).messages]
        record = asyncio.run(conversations.read_record("c"))
    assert sorted(said) == [f"{n} {k}" for n in range(2) for k in range(10)]
    assert (record.title, record.metadata, record.branches) == ("9", {"n": 9}, [])
