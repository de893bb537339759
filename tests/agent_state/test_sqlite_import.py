"""The files of SqliteStore and of the Agents SDK's sessions."""

import asyncio
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime

import pytest
from agents import SQLiteSession
from agents.extensions.memory import AdvancedSQLiteSession
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.sqlite import SqliteStore

from eventstore_projections.langgraph import EventLogMemoryStore, EventLogSaver
from eventstore_projections.openai_agents import EventLogSession
from eventstore_projections.threads import import_sqlite
from support.cli import run
from support.graphs import chat, conversation, say, texts
from support.memories import Model

ANA = ("users", "ana")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "old.db"


@pytest.fixture
def source(file):
    with SqliteStore.from_conn_string(str(file)) as opened:
        yield opened


@pytest.fixture
def memory(store):
    return EventLogMemoryStore(store)


def sql(file, script):
    with closing(sqlite3.connect(file)) as database:
        database.executescript(script)


def said(*texts):
    return [{"role": "user", "content": text} for text in texts]


def do(session, *calls):
    """Each call is a method's name, or text to add. Returns the items."""

    async def main():
        for call in calls:
            await (getattr(session, call)() if "_" in call else session.add_items(said(call)))
        return await session.get_items()

    with closing(session):
        return asyncio.run(main())


def test_all_of_a_shared_file_is_imported_without_the_frameworks(store, path, memory, file):
    model = Model()
    with SqliteSaver.from_conn_string(str(file)) as saver:
        say(chat(saver), "one")
    with SqliteStore.from_conn_string(str(file)) as source:
        source.put(ANA, "food", {"text": "no peanuts", "n": [1.5, None]})
        source.put(("a/b", "%"), "k.k", {"text": "é"})
    sql(file, SqliteStore.VECTOR_MIGRATIONS[0])  # to embed, it would need a SQLite extension
    sql(
        file,
        "INSERT INTO store_vectors (prefix, key, field_name) SELECT prefix, key, '$' FROM store",
    )
    do(SQLiteSession("chat", file), "hi")
    sql(file, "CREATE TABLE users (name); INSERT INTO users VALUES (1); CREATE TABLE empty (a)")
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['langgraph', 'langchain_core', 'agents', "
        "'numpy'])); from eventstore_tools.cli import main; main()"
    )
    command = [sys.executable, "-c", program, "--store", path, "import", file]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "of 1 thread, 2 memories, 1 item of 1 conversation; 0 were there" in done.stdout
    assert done.stderr.splitlines() == [
        "Left out: the memories' vectors (2), which reindex() makes anew",
        "Left out: the table 'users', of 1 row",
    ]
    assert texts(chat(EventLogSaver(store))) == conversation("one")
    assert do(EventLogSession(store, "chat")) == said("hi")
    assert [(item.namespace, item.key, item.value) for item in memory.search(())] == [
        (ANA, "food", {"text": "no peanuts", "n": [1.5, None]}),
        (("a/b", "%"), "k.k", {"text": "é"}),
    ]
    assert EventLogMemoryStore(store, index=model.index()).reindex() == 2
    head = store.head
    assert "6 were there already" in run(path, "import", file).stdout and store.head == head


def test_memories_keep_their_times_and_deadlines(store, memory, file, source, clock):
    for key, ttl in {"lasting": None, "brief": 60, "expired": 60}.items():
        source.put(ANA, key, {}, ttl=ttl)
    sql(
        file,
        """UPDATE store SET created_at = '2025-01-02 03:04:05' WHERE key = 'brief';
        UPDATE store SET expires_at = '2025-01-02 03:04:05' WHERE key = 'expired'""",
    )
    report = import_sqlite(store, file)
    assert (report.memories, report.left_out) == (2, ["the memories that are past their TTL (1)"])
    clock.advance(3000)
    brief, lasting = memory.search(ANA)
    assert brief.created_at == datetime(2025, 1, 2, 3, 4, 5, tzinfo=UTC)
    assert lasting.updated_at == source.get(ANA, "lasting").updated_at.replace(tzinfo=UTC)
    assert import_sqlite(store, file).memories == 0
    clock.advance(3000)
    assert len(memory.search(ANA, refresh_ttl=False)) == 2
    clock.advance(700)
    assert [item.key for item in memory.search(ANA)] == ["lasting"]


def test_a_second_import_follows_the_file_but_undoes_no_write(store, memory, file, source):
    for key in ("theirs", "ours", "both", "deleted"):
        source.put(ANA, key, {"by": "file"})
    import_sqlite(store, file)
    for key in ("theirs", "both", "new"):
        source.put(ANA, key, {"by": "file, later"})
    for key in ("ours", "both"):
        memory.put(ANA, key, {"by": "store"})
    memory.delete(ANA, "deleted")
    report = import_sqlite(store, file)
    (problem,) = report.problems
    assert str(problem).startswith("memory 'both' in 'users.ana': the store has written")
    assert (report.memories, report.already_there) == (2, 2)
    assert {item.key: item.value["by"] for item in memory.search(ANA)} == {
        "theirs": "file, later",
        "ours": "store",
        "both": "store",
        "new": "file, later",
    }


@pytest.mark.parametrize(
    "damage", ["value = '{'", "value = '[]'", "value = 5", "prefix = 'a..b'", "created_at = 'x'"]
)
def test_a_damaged_memory_is_named_and_the_rest_imported(path, memory, file, source, damage):
    source.put(ANA, "bad", {})
    source.put(ANA, "good", {})
    sql(file, "DROP INDEX idx_store_expires_at; ALTER TABLE store DROP COLUMN expires_at")
    sql(file, f"UPDATE store SET {damage} WHERE key = 'bad'")
    assert "memory 'bad' in" in run(path, "import", file, status=1).stderr
    assert [item.key for item in memory.search(())] == ["good"]


def test_sessions_are_found_in_tables_of_any_name_and_bad_rows_are_named(store, file):
    do(SQLiteSession(7, file), "a", "b", "pop_item", "c", "bad")
    do(SQLiteSession("x/y", file, "chats", "lines"), "d")
    sql(file, "UPDATE agent_messages SET message_data = '{' WHERE id = 4")
    report = import_sqlite(store, file)
    assert (report.conversations, report.items, report.left_out) == (2, 3, [])
    assert [str(it)[:42] for it in report.problems] == [
        "conversation '7': its row 4 cannot be read"
    ]
    assert do(EventLogSession(store, 7)) == do(SQLiteSession(7, file)) == said("a", "c")
    assert do(EventLogSession(store, "x/y")) == said("d")


def test_a_conversation_follows_its_file_until_the_store_goes_on(store, file):
    for calls in (["a", "b"], ["c"], ["pop_item", "pop_item", "d"], ["pop_item"], ["e"]):
        theirs = do(SQLiteSession("s", file), *calls)
        assert import_sqlite(store, file).problems == []
        assert do(EventLogSession(store, "s")) == theirs
    ours = do(EventLogSession(store, "s"), "ours")
    assert import_sqlite(store, file).problems == []
    do(SQLiteSession("s", file), "theirs")
    assert "gone on" in str(*import_sqlite(store, file).problems)
    do(SQLiteSession("s", other := file.with_name("other.db")), "unrelated")
    assert "another conversation" in str(*import_sqlite(store, other).problems)
    assert do(EventLogSession(store, "s")) == ours


def test_only_the_main_branch_of_an_advanced_session_is_its_conversation(store, file):
    async def branch(session):
        await session.add_items(said("a", "b"))
        await session.create_branch_from_turn(2, "other")
        await session.add_items(said("elsewhere"))

    with closing(
        AdvancedSQLiteSession(session_id="s", db_path=file, create_tables=True)
    ) as session:
        asyncio.run(branch(session))
    left_out = import_sqlite(store, file).left_out
    assert "the items of conversation 's' that are not on its main branch (1)" in left_out
    assert do(EventLogSession(store, "s")) == said("a", "b")
