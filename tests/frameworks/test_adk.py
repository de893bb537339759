import asyncio
import itertools
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pytest
from google.adk.agents import LlmAgent
from google.adk.auth import AuthConfig
from google.adk.errors import StaleSessionError
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events import Event, EventActions
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService, Session
from google.adk.sessions.base_session_service import GetSessionConfig
from google.adk.tools import ToolContext
from google.genai import types
from hypothesis import given, settings
from hypothesis import strategies as st

import eventstore
from eventstore import ConflictError, InvalidInputError, InvalidValueError
from eventstore_projections import Retention, messages, search
from eventstore_projections.google_adk import EventLogSessionService
from eventstore_projections.kinds import select

ANA = {"app_name": "shop", "user_id": "ana"}
CHAT = ANA | {"session_id": "s"}


def changing(**fields):
    return lambda delta: Event(author="agent", actions=EventActions(state_delta=delta), **fields)


change = changing()

KEYS = st.sampled_from(["a", "b", "", "app:a", "app:", "app:a/b", "user:a", "user:b", "temp:a"])
VALUES = st.sampled_from(
    [None, 0, 1.5, "é\0", b"\xff", (1, 2), {"k": None}, [[]], Decimal("1.10"), datetime(2025, 1, 1)]
)
STATES = st.dictionaries(KEYS, VALUES, max_size=3)
PARTS = st.sampled_from(
    [
        types.Part(text="Hi"),
        types.Part(text="Hm", thought=True, thought_signature=b"\x00\xff"),
        types.Part.from_bytes(data=b"\x89PNG", mime_type="image/png"),
        types.Part.from_function_call(name="f", args={"x": None}),
        types.Part.from_function_response(name="f", response={"result": [1, None]}),
    ]
)
EVENTS = st.builds(
    Event,
    id=st.sampled_from("xyz"),
    author=st.just("agent"),
    timestamp=st.sampled_from([1.0, 2.5, 3.000001]),
    partial=st.sampled_from([None, None, None, True]),
    content=st.none()
    | st.builds(types.UserContent, st.lists(PARTS, min_size=1, max_size=2)).map(
        lambda it: types.Content(role="user", parts=it.parts)
    ),
    long_running_tool_ids=st.sampled_from([None, {"b", "a"}]),
    finish_reason=st.sampled_from([None, types.FinishReason.STOP]),
    actions=st.builds(lambda delta: EventActions(state_delta=delta), STATES),
)
CONFIGS = st.builds(
    GetSessionConfig,
    num_recent_events=st.sampled_from([None, 0, 1, 2]),
    after_timestamp=st.sampled_from([None, 2.5]),
)
WHERE = st.sampled_from(
    [("p", "u", "s")] * 4
    + [("p", "u", " s "), ("p", "u", "s/"), ("p", "u/s", "s"), ("p/u", "", "s")]
)
CALLS = st.one_of(
    st.tuples(st.just("create"), WHERE, STATES),
    st.tuples(st.just("append"), WHERE, st.lists(EVENTS, min_size=1, max_size=3)),
    st.tuples(st.just("get"), WHERE, CONFIGS),
    st.tuples(st.sampled_from(["list", "list all", "delete", "user", "again"]), WHERE, st.none()),
)


async def outcome(service, call, where, argument):
    app, user, id = where
    whose = {"app_name": app, "user_id": user}
    try:
        match call:
            case "create":
                return dict(await service.create_session(**whose, session_id=id, state=argument))
            case "get":
                found = await service.get_session(**whose, session_id=id, config=argument)
                return found and dict(found)
            case "list" | "list all":
                whose["user_id"] = user if call == "list" else None
                return [*map(dict, (await service.list_sessions(**whose)).sessions)]
            case "delete":
                return await service.delete_session(**whose, session_id=id)
            case "user":
                return await service.get_user_state(**whose)
        session = await service.get_session(**whose, session_id=id) or Session(id="none", **whose)
        events = [event.model_copy(deep=True) for event in argument or session.events[:2]]
        return await service.append_events(session, events), dict(session)
    except (AlreadyExistsError, SessionNotFoundError) as error:
        return str(error)


@pytest.mark.slow
@settings(max_examples=40)
@given(st.lists(CALLS, min_size=8, max_size=25))
def test_it_answers_as_the_in_memory_service_does(calls):
    from google.adk.platform import time

    async def compare(ours, theirs):
        time.set_time_provider(lambda: 2.0)
        checks = [("get", ("p", "u", "s"), None), ("list all", ("p", "u", "s"), None)]
        for call in [("create", ("p", "u", "s"), None), *calls, *checks]:
            assert await outcome(ours, *call) == await outcome(theirs, *call), call

    try:
        with eventstore.open() as store:
            asyncio.run(compare(EventLogSessionService(store), InMemorySessionService()))
    finally:
        time.reset_time_provider()


class Scripted(BaseLlm):
    model: str = "scripted"
    script: list
    shown: list

    async def generate_content_async(self, llm_request, stream=False):
        self.shown.append([content.model_dump() for content in llm_request.contents])
        usage = {"prompt_token_count": 20, "candidates_token_count": 4, "thoughts_token_count": 1}
        content = types.Content(role="model", parts=[self.script.pop(0)])
        yield LlmResponse(content=content, usage_metadata=usage)


def weather(town: str, tool_context: ToolContext):
    tool_context.state.update({"user:town": town, "app:asked": 1, "temp:n": 1, "last": town})
    return "rain"


async def three_turns(first, second):
    """The second is rewound. Returns what the model was shown, and the state."""
    call = types.FunctionCall(id="c1", name="weather", args={"town": "Bergen"})
    replies = [types.Part(text=words) for words in ("It rains.", "A coat.", "Boots.")]
    model = Scripted(shown=[], script=[types.Part(function_call=call), *replies])
    agent = LlmAgent(name="guide", model=model, tools=[weather], output_key="reply")

    async def ask(service, words):
        runner = Runner(app_name="shop", agent=agent, session_service=service)
        message = types.Content(role="user", parts=[types.Part(text=words)])
        run = runner.run_async(user_id="ana", session_id="s", new_message=message)
        return runner, [event async for event in run][-1].invocation_id

    await first.create_session(**CHAT)
    await ask(first, "Weather?")
    runner, id = await ask(second, "Wear what?")
    await runner.rewind_async(user_id="ana", session_id="s", rewind_before_invocation_id=id)
    await ask(first, "Which shoes?")
    return model.shown, (await second.get_session(**CHAT)).state


def test_a_runner_remembers_as_it_does_in_memory(location):
    with eventstore.open(location) as store, eventstore.open(location) as other:
        services = EventLogSessionService(store), EventLogSessionService(other)
        shown, state = asyncio.run(three_turns(*services))
        assert (shown, state) == asyncio.run(three_turns(*[InMemorySessionService()] * 2))
        assert state == {"user:town": "Bergen", "app:asked": 1, "last": "Bergen", "reply": "Boots."}
        rows = [*messages(store)]
        assert not any(search(store, "temp:"))
    assert [(row.role, row.text, row.node, row.status) for row in rows] == [
        ("user", "Weather?", None, "current"),
        ("assistant", "", "guide", "current"),
        ("tool", "rain", "guide", "current"),
        ("assistant", "It rains.", "guide", "current"),
        ("user", "Wear what?", None, "abandoned"),
        ("assistant", "A coat.", "guide", "abandoned"),
        ("user", "Which shoes?", None, "current"),
        ("assistant", "Boots.", "guide", "current"),
    ]
    assert rows[1].tool_calls == [
        {"id": "c1", "name": "weather", "arguments": '{"town": "Bergen"}'}
    ]
    assert (rows[2].name, rows[2].tool_call_id) == ("shop/ana/s", "c1")
    assert [sum(row[n] for row in rows) for n in (11, 12)] == [80, 20]


def test_a_stale_session_is_refused_whatever_the_clocks_say(store):
    service = EventLogSessionService(store)

    async def main():
        session = await service.create_session(**CHAT)
        stale = await service.get_session(**CHAT)
        by_json = Session.model_validate_json(session.model_dump_json())
        early = await service.append_event(session, changing(timestamp=1.0)({"n": 1}))
        head = store.head
        with pytest.raises(StaleSessionError) as refusal:
            await service.append_event(stale, change({"n": 2, "app:n": 2, "temp:n": 2}))
        assert isinstance(refusal.value, ConflictError)
        await service.append_event(stale, early)  # a repeat
        assert (store.head, stale.state, stale.events) == (head, {}, [])

        await asyncio.gather(*(service.append_event(session, change({"n": n})) for n in range(9)))
        assert (await service.get_session(**CHAT)).state == session.state == {"n": 8}
        with pytest.raises(StaleSessionError):
            await service.append_event(by_json, change({}))
        await service.append_event(
            Session.model_validate_json(session.model_dump_json()), change({})
        )

        await service.delete_session(**CHAT)
        with pytest.raises(SessionNotFoundError):
            await service.append_event(stale, change({}))
        await service.create_session(**CHAT)
        with pytest.raises(StaleSessionError):
            await service.append_event(stale, change({}))

    asyncio.run(main())


def test_a_cancelled_append_does_not_leave_its_session_stale(store):
    service = EventLogSessionService(store)

    async def main():
        session = await service.create_session(**CHAT)
        cancelled = asyncio.create_task(service.append_event(session, change({"a": 1})))
        await asyncio.sleep(0)
        cancelled.cancel()
        await service.append_event(session, change({"b": 2}))
        assert (await service.get_session(**CHAT)).events == session.events

    asyncio.run(main())


def test_two_processes_lose_no_update(location, in_two_processes):
    async def count(store, n):
        service = EventLogSessionService(store)
        with suppress(AlreadyExistsError):
            await service.create_session(**CHAT, state={"n": 0})
        done = 0
        while done < 10:
            session = await service.get_session(**CHAT)
            with suppress(StaleSessionError):
                delta = {"n": session.state["n"] + 1, f"user:{n}": done}
                await service.append_event(session, change(delta))
                done += 1

    in_two_processes(location, count)
    with eventstore.open(location, readonly=True) as store:
        session = asyncio.run(EventLogSessionService(store).get_session(**CHAT))
    assert (session.state, len(session.events)) == ({"n": 20, "user:0": 9, "user:1": 9}, 20)


def test_what_cannot_be_stored_changes_nothing(store):
    service = EventLogSessionService(store)

    async def main():
        for bad in ({"state": [1]}, {"state": {1: 2}}, {"session_id": 7}, {"user_id": None}):
            with pytest.raises(InvalidInputError):
                await service.create_session(**CHAT | bad)
        session = await service.create_session(**CHAT, state={"temp:f": print})
        head = store.head
        with pytest.raises(InvalidValueError, match="callback"):
            await service.append_events(
                session, [change({"app:a": 1}), change({"callback": print})]
            )
        with pytest.raises(InvalidValueError, match="loaded again"), pytest.warns(UserWarning):
            await service.append_event(session, change({}).model_copy(update={"branch": 7}))
        assert (store.head, session.state, session.events) == (head, {}, [])
        await service.append_event(session, change({"temp:f": print, "at": [Path("/a"), b"b"]}))
        assert session.state["temp:f"] is print
        assert (await service.get_session(**CHAT)).state == {"at": ["/a", b"b"]}

    asyncio.run(main())


@pytest.mark.filterwarnings("ignore::DeprecationWarning:google.adk")
def test_an_events_rarer_fields_come_back(store):
    flow = {"authorizationUrl": "https://a.test/in", "tokenUrl": "https://a.test/token"}
    login = AuthConfig(auth_scheme={"type": "oauth2", "flows": {"authorizationCode": flow}})
    summary = {"role": "model", "parts": [{"text": "So far"}]}
    actions = EventActions(
        requested_auth_configs={
            "c1": login,
            "c2": AuthConfig(auth_scheme={"type": "apiKey", "in": "header", "name": "Key"}),
        },
        requested_tool_confirmations={"c3": {"hint": "Sure?", "payload": {"days": None}}},
        compaction={"start_timestamp": 1, "end_timestamp": 2, "compacted_content": summary},
        route=["a", 1],
    )
    event = Event(author="agent", actions=actions, output={"on": datetime(2025, 1, 1)})
    service = EventLogSessionService(store)

    async def main():
        await service.append_event(await service.create_session(**CHAT), event)
        return (await service.get_session(**CHAT)).events

    assert asyncio.run(main()) == [event]
    assert [(row.role, row.text) for row in messages(store)] == [("assistant", "So far")]


def test_a_person_is_selected_with_their_state(store):
    service = EventLogSessionService(store)

    async def main():
        for user, id in itertools.product(["ana", "anabel"], ["s", "user"]):
            state = {"user:email": f"{user}@example.org", "app:open": True, "first": "walrus"}
            session = await service.create_session(
                **ANA | {"user_id": user}, session_id=id, state=state
            )
            await service.append_event(session, change({}))
        assert [hit.name for hit in search(store, "ana@")] == ["shop/ana/user:email"]
        assert len([*search(store, "walrus")]) == 4
        with pytest.raises(InvalidInputError, match="such as 'shop/ana/s' or 'shop/anabel/s'"):
            select(store, conversation="s")
        with pytest.raises(InvalidInputError, match="empty"):
            select(store, conversations="")
        one = select(store, conversation="shop/ana/s")
        assert one.streams == ["$adk/shop/ana/s"] and "'shop/ana/'" in one.traces[0]
        assert select(store, conversations="shop/ana/user").streams == ["$adk/shop/ana/user"]

        hers = select(store, conversations="shop/ana/")
        assert hers.erase(store).events and not hers.traces
        assert await service.get_user_state(**ANA) == {}
        left = (await service.list_sessions(app_name="shop")).sessions
        assert [(it.user_id, len(it.state)) for it in left] == [("anabel", 3)] * 2
        select(store, conversations="shop/").erase(store)
        assert store.streams("$adk") == []

    asyncio.run(main())


def test_retention_drops_idle_sessions_and_keeps_the_shared_state(store, clock):
    service = EventLogSessionService(store)

    async def main():
        session = await service.create_session(**CHAT, state={"own": 1, "user:town": "Oslo"})
        await service.append_event(session, change({"user:town": "Bergen"}))
        assert Retention(conversations_idle_for=60).prune(store)["conversations"].events == 0
        clock.advance(61)
        Retention(conversations_idle_for=60).prune(store)
        assert await service.get_session(**CHAT) is None and not any(search(store, "Oslo"))
        with pytest.raises(SessionNotFoundError):
            await service.append_event(session, change({}))
        assert (await service.create_session(**CHAT)).state == {"user:town": "Bergen"}

    asyncio.run(main())
