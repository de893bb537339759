import asyncio
import json
import uuid
from datetime import UTC, datetime

import claude_agent_sdk as sdk
import pytest
from claude_agent_sdk.testing import run_session_store_conformance

import eventstore
from eventstore import InvalidInputError
from eventstore_projections import Retention, messages, search
from eventstore_projections.claude_agent_sdk import EventLogSessionStore
from support.transcripts import answer, asked, result, text, use

KEY = {"project_key": "shop", "session_id": "s"}
HELPER = KEY | {"subpath": "subagents/agent-1"}


def entries(*uuids):
    return [{"type": "x", "uuid": each} for each in uuids]


def test_the_sdks_conformance_suite(location):
    with eventstore.open(location) as store:

        def emptied():
            store.erase(*store.streams("$claude/"))
            return EventLogSessionStore(store)

        asyncio.run(run_session_store_conformance(emptied))
        assert store.verify().ok
    optional = {"list_sessions", "list_session_summaries", "delete", "list_subkeys"}
    assert optional <= vars(EventLogSessionStore).keys()  # or the suite would have skipped some


def test_a_uuid_is_stored_once_in_each_transcript(store):
    sessions, title = EventLogSessionStore(store), {"type": "custom-title", "customTitle": "new"}
    first = {"type": "x", "uuid": "a", "customTitle": "old"}

    async def main():
        await sessions.append(KEY, [first, *entries("b", "b"), title])
        head = store.head
        await sessions.append(KEY, [first])
        await sessions.append(KEY, [first | {"changed": True}])
        assert store.head == head
        await sessions.append(KEY, [title, first, *entries("c")])
        assert await sessions.load(KEY) == [first, *entries("b"), title, title, *entries("c")]
        assert (await sessions.list_session_summaries("shop"))[0]["data"]["custom_title"] == "new"
        await sessions.delete(KEY)
        for key in (KEY, HELPER, KEY | {"session_id": "t"}, KEY | {"project_key": "shop/s"}):
            await sessions.append(key, [first])
            assert await sessions.load(key) == [first]

    asyncio.run(main())


def test_appends_keep_the_order_of_their_calls_though_cancelled(store):
    sessions = EventLogSessionStore(store)

    async def main():
        calls = [asyncio.create_task(sessions.append(KEY, entries(str(n)))) for n in range(30)]
        await asyncio.sleep(0)
        calls[0].cancel()
        await asyncio.gather(*calls[1:])
        return await sessions.load(KEY)

    assert asyncio.run(main()) == entries(*map(str, range(30)))


def test_two_processes_that_deliver_the_same_entries(location, in_two_processes):
    async def deliver(store, n):
        for k in range(15):
            await EventLogSessionStore(store).append(KEY, entries(f"both {k}", f"{n} {k}"))

    in_two_processes(location, deliver)
    with eventstore.open(location, readonly=True) as store:
        found = [entry["uuid"] for entry in asyncio.run(EventLogSessionStore(store).load(KEY))]
    for who in ("both", "0", "1"):
        assert [it for it in found if it.startswith(who)] == [f"{who} {k}" for k in range(15)]


@pytest.mark.parametrize(
    ("key", "batch"),
    [
        ("s", entries("a")),
        ({"session_id": "s"}, entries("a")),
        (KEY | {"session_id": 7}, entries("a")),
        (KEY | {"subpath": ""}, entries("a")),
        (KEY, entries("a")[0]),
        (KEY, [*entries("a"), None]),
        (KEY, [*entries("a"), {"type": object()}]),
    ],
)
def test_bad_input_stores_nothing(store, key, batch):
    with pytest.raises(InvalidInputError):
        asyncio.run(EventLogSessionStore(store).append(key, batch))
    assert store.head == 0


TRANSCRIPT = [
    asked("old", None, "Summarized away"),
    {"type": "system", "subtype": "compact_boundary", "uuid": "cut", "parentUuid": None},
    asked("q", "cut", "Weather in two towns?") | {"timestamp": "2025-03-01T10:00:00.000Z"},
    answer("a1", "q", "m1", use("t1", "Bergen"), output_tokens=1),
    answer("a2", "a1", "m1", use("t2", "Oslo"), output_tokens=9),
    result("r2", "a2", "t2", "no such town", is_error=True),
    result("r1", "a1", "t1", "rain"),
    answer("dropped", "r1", "m2", text("A first try")),
    answer("a3", "r1", "m3", text("It rains.")),
]


def test_messages_are_those_that_the_sdk_reads(store, tmp_path):
    sessions, id = EventLogSessionStore(store), str(uuid.uuid4())
    key = {"project_key": sdk.project_key_for_directory(tmp_path), "session_id": id}

    async def main():
        await sessions.append(key, TRANSCRIPT)
        await sessions.append(key | {"subpath": "subagents/agent-1"}, [asked("h", None, "Look")])
        return await sdk.get_session_messages_from_store(sessions, id, str(tmp_path))

    theirs = {message.uuid for message in asyncio.run(main())}
    rows = [*messages(store, conversation=id)]
    current = store.events_at([row.offset for row in rows if row.is_current])
    assert {event.data["uuid"] for event in current} == theirs
    assert [(row.role, row.text, row.status, row.is_error) for row in rows] == [
        ("user", "Summarized away", "removed", False),
        ("user", "Weather in two towns?", "current", False),
        ("assistant", "", "current", False),
        ("assistant", "", "current", False),
        ("tool", "no such town", "current", True),
        ("tool", "rain", "current", False),
        ("assistant", "A first try", "abandoned", False),
        ("assistant", "It rains.", "current", False),
        ("user", "Look", "subagent", False),
    ]
    assert {row.name for row in rows} == {f"{key['project_key']}/{id}"}
    assert (rows[1].time, rows[-1].node) == (
        datetime(2025, 3, 1, 10, tzinfo=UTC),
        "subagents/agent-1",
    )
    assert sum(row.input_tokens for row in rows) == 3 * 110  # once for each answer
    assert sum(row.output_tokens for row in rows) == 9 + 5 + 5
    assert len([*search(store, "summarized away")]) == 1  # though the summary repeats it


def test_the_sdks_own_functions_import_rename_fork_and_delete(store, tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "config"))
    sessions, id, folder = EventLogSessionStore(store), str(uuid.uuid4()), str(tmp_path)
    file = tmp_path / "config" / "projects" / sdk.project_key_for_directory(folder) / f"{id}.jsonl"
    file.parent.mkdir(parents=True)
    file.write_text("".join(json.dumps(entry) + "\n" for entry in TRANSCRIPT))

    async def main():
        for _ in range(2):
            await sdk.import_session_to_store(id, sessions, directory=folder, batch_size=4)
        assert (
            await sessions.load({"project_key": file.parent.name, "session_id": id}) == TRANSCRIPT
        )
        await sdk.rename_session_via_store(sessions, id, "Weather", folder)
        fork = await sdk.fork_session_via_store(sessions, id, folder, title="Again")
        listed = await sdk.list_sessions_from_store(sessions, folder)
        assert [it.summary for it in listed] == ["Again", "Weather"]
        await sdk.delete_session_via_store(sessions, id, folder)
        assert await sdk.get_session_messages_from_store(sessions, fork.session_id, folder)
        assert not store.streams(f"$claude/{file.parent.name}/{id}")

    asyncio.run(main())


def test_a_session_is_dropped_only_with_its_sub_agents(store, monkeypatch):
    sessions = EventLogSessionStore(store)

    def drop_up_to(time):
        monkeypatch.setattr(store, "now", lambda: time)
        return Retention(conversations_idle_for=0).prune(store)["conversations"].events

    async def main():
        await sessions.append(HELPER, entries("h"))
        await sessions.append(KEY, entries("a", "b"))
        assert drop_up_to(store.time_at(store.head)) == 0
        assert drop_up_to(datetime.now(UTC)) == 5
        assert (await sessions.load(KEY), await sessions.list_subkeys(KEY)) == (None, [])

        await sessions.append(KEY, entries("a", "b"))
        next(store.subscribe(consumer="slow"))
        store.checkpoint()
        drop_up_to(datetime.now(UTC))
        assert len([*store.read("$claude/shop/s")]) > 1  # some had to be spared
        assert (await sessions.load(KEY), await sessions.list_sessions("shop")) == (None, [])
        for batch in ("a", "ab", "b"):
            await sessions.append(KEY, entries(*batch))
        assert await sessions.load(KEY) == entries("a", "b")

    asyncio.run(main())
