import asyncio
import random
import uuid

import pytest
from agents import Agent, RunConfig, Runner, SQLiteSession, function_tool, set_tracing_disabled
from agents.memory import Session, SessionABC
from agents.testing import ScriptedModel, assistant_message, function_call

import eventstore
from eventstore import InvalidInputError
from eventstore_projections import Retention
from eventstore_projections.openai_agents import EventLogSession

set_tracing_disabled(True)
OFFLINE = RunConfig(tracing_disabled=True)


@function_tool
def weather(city: str) -> str:
    return f"rain in {city}"


async def two_turns(first_session, second_session):
    """What the model is shown in the second turn, and the items that are left."""
    model = ScriptedModel(
        [
            [function_call("weather", {"city": "Bergen"}, call_id="c1")],
            [assistant_message("It rains.", item_id="m1")],
            [assistant_message("Take a coat.", item_id="m2")],
        ]
    )
    agent = Agent(name="guide", model=model, tools=[weather])
    await Runner.run(agent, "Weather?", session=first_session, run_config=OFFLINE)
    run = Runner.run_streamed(agent, "So?", session=second_session, run_config=OFFLINE)
    async for _ in run.stream_events():
        pass
    assert run.final_output == "Take a coat."
    return model.last_call.input, await second_session.get_items()


def test_the_runner_remembers_as_it_does_with_its_own_session(store, path):
    reference = SQLiteSession("ana")
    with eventstore.open(path) as other:
        sessions = EventLogSession(store, "ana"), EventLogSession(other, "ana")
        shown, items = asyncio.run(two_turns(*sessions))
    assert isinstance(sessions[0], Session)
    assert (shown, items) == asyncio.run(two_turns(reference, reference))
    assert (len(shown), len(items), shown[2]["output"]) == (5, 6, "rain in Bergen")
    assert asyncio.run(EventLogSession(store, "an").get_items()) == []
    reference.close()


def test_it_answers_as_the_sdks_session_does(store):
    ours = EventLogSession(store, "s", session_settings={"limit": 4})
    theirs = SQLiteSession("s", session_settings={"limit": 4})
    rng = random.Random(0)

    async def main():
        for n in range(300):
            items = [{"role": "user", "content": f"{n}.{k}"} for k in range(rng.randrange(4))]
            items += [None] * (n % 7 == 0)
            calls = [("add_items", items), ("pop_item",), ("clear_session",)]
            calls.append(("get_items", rng.choice([None, 0, 1, 100, -1, -5])))
            ((name, *arguments),) = rng.choices(calls, [6, 6, 1, 8])
            assert await getattr(ours, name)(*arguments) == await getattr(theirs, name)(*arguments)

    asyncio.run(main())
    theirs.close()


def test_concurrent_pops_take_each_item_once_and_a_bad_batch_adds_nothing(store):
    session = EventLogSession(store, "s")

    async def main():
        with pytest.raises(InvalidInputError):
            await session.add_items([{"content": "fine"}, {"content": object()}])
        await session.add_items([{"content": n} for n in range(10)])
        return await asyncio.gather(*(session.pop_item() for _ in range(12)))

    popped = asyncio.run(main())
    assert sorted(item["content"] for item in popped if item) == list(range(10))


def test_ids_and_closing_are_as_in_the_sdks_session(store, tmp_path):
    async def use(make):
        first, second = make(7), make("7")
        await first.add_items({"content": n} for n in range(2))
        first.close(), first.close()
        for call in (
            first.get_items(),
            first.add_items([]),
            first.pop_item(),
            first.clear_session(),
        ):
            with pytest.raises(RuntimeError, match="closed"):
                await call
        found = await second.get_items(-1)
        second.close()
        return first.session_id, found, isinstance(first, SessionABC)

    theirs = asyncio.run(use(lambda id: SQLiteSession(id, tmp_path / "sessions.db")))
    assert asyncio.run(use(lambda id: EventLogSession(store, id))) == theirs
    assert EventLogSession(store, id := uuid.uuid4()).stream == f"$conversation/{id}"
    with pytest.raises(InvalidInputError):
        EventLogSession(store, None)


def test_a_conversation_is_erased_or_dropped_whole(store, clock):
    erased, shielded, idle = (EventLogSession(store, id) for id in "abc")

    async def main():
        await shielded.add_items([{"content": 1}, {"content": 2}])
        store.checkpoint()
        for session in (erased, idle):
            await session.add_items([{"content": 1}, {"content": 2}])
        await erased.pop_item()
        assert (await erased.erase()).events == 3
        assert Retention(conversations_idle_for=60).prune(store)["conversations"].events == 0
        clock.advance(61)
        assert Retention(conversations_idle_for=60).prune(store)["conversations"].events == 3
        assert [await session.get_items() for session in (erased, shielded, idle)] == [[]] * 3
        assert [*store.read([erased.stream, idle.stream])] == []

    asyncio.run(main())
