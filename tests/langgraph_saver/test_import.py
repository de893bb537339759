"""SqliteSaver's files."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import MessagesState
from langgraph.types import Command, interrupt

from eventstore import FormatError, InvalidInputError
from eventstore_projections.langgraph import EventLogSaver
from eventstore_projections.threads import import_sqlite
from support.cli import run
from support.graphs import Notes, chain, chat, config, conversation, delta_state, say, texts


@pytest.fixture
def file(tmp_path):
    (tmp_path / "source #1?").mkdir()
    return tmp_path / "source #1?" / "old.db"


def sql(file, script):
    with closing(sqlite3.connect(file)) as database:
        database.executescript(script)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def check_is_alike(source, saver):
    expected = list(source.list(None))
    assert len(expected) == len(list(saver.list(None))) > 0
    for found in expected:
        assert saver.get_tuple(found.config) == found
        latest = config(found.config["configurable"]["thread_id"])
        assert saver.get_tuple(latest) == source.get_tuple(latest)


@pytest.mark.parametrize("name", ["2024-08.db", "2025-11.db"])
def test_real_files_read_as_sqlitesaver_reads_them(saver, real_data, file, name):
    shutil.copyfile(real_data / "sqlite" / name, file)
    before = contents(file.parent)
    assert import_sqlite(saver.store, file).problems == []
    assert contents(file.parent) == before
    with SqliteSaver.from_conn_string(str(file)) as source:
        check_is_alike(source, saver)
    assert any(step.nodes for step in saver.threads.history(saver.threads.list()[0].id))


@pytest.mark.parametrize("encrypted", [False, True])
@pytest.mark.parametrize("state", [MessagesState, delta_state(4)])
def test_a_file_in_use_is_imported_untouched_and_the_thread_goes_on(store, file, state, encrypted):
    serde = EncryptedSerializer.from_pycryptodome_aes(key=os.urandom(16)) if encrypted else None
    saver = EventLogSaver(store, serde=serde)
    with closing(sqlite3.connect(file, check_same_thread=False)) as database:
        source = SqliteSaver(database, serde=serde)
        for turn in range(3):
            say(chat(source, state), turn)
            before = contents(file.parent)
            assert before["old.db-wal"]
            report = import_sqlite(store, file)
            assert (report.checkpoints, report.already_there, report.problems) == (3, 3 * turn, [])
            assert contents(file.parent) == before
        check_is_alike(source, saver)
    say(graph := chat(saver, state), 3)
    saver.prune(["t"])
    head = store.head
    assert import_sqlite(store, file).problems == [] and store.head == head
    assert texts(graph) == conversation(*range(4))


def test_an_interrupted_subgraph_resumes_from_a_file_without_task_paths(saver, file):
    inner = chain(None, Notes, ask=lambda _: {"notes": [interrupt("?")]})
    with SqliteSaver.from_conn_string(str(file)) as source:
        chain(source, Notes, inner=inner).invoke({"notes": []}, config())
    sql(file, "ALTER TABLE writes DROP COLUMN task_path")
    assert import_sqlite(saver.store, file).problems == []
    graph = chain(saver, Notes, inner=inner)
    assert graph.get_state(config()).interrupts[0].value == "?"
    assert graph.invoke(Command(resume="yes"), config()) == {"notes": ["yes"]}


def test_the_oldest_layout_is_read(saver, file):
    message = dumpd(HumanMessage("hello", id="1"))
    checkpoint = {
        "v": 1,
        "ts": "2024-06-01T12:00:00+00:00",
        "id": "1ef2",
        "channel_values": {"messages": [message]},
        "channel_versions": {"messages": 2},
        "versions_seen": {},
        "pending_sends": [],
    }
    sql(
        file,
        f"""CREATE TABLE checkpoints (thread_id, thread_ts, parent_ts, checkpoint, metadata);
        CREATE TABLE writes (thread_id, thread_ts, task_id, idx, channel, value);
        INSERT INTO checkpoints VALUES ('t', '1ef2', NULL, '{json.dumps(checkpoint)}',
            '{{"source": "loop", "step": 0, "writes": {{"a": 1}}}}');
        INSERT INTO writes VALUES ('t', '1ef2', 'task', 0, 'n', CAST('[1, NaN]' AS BLOB));""",
    )
    assert import_sqlite(saver.store, file).problems == []
    found = saver.get_tuple(config())
    assert found.metadata == {"source": "loop", "step": 0, "writes": {"a": 1}}
    assert repr(found.pending_writes) == "[('task', 'n', [1, nan])]"
    assert saver.threads.history("t")[0].time.year == 2024
    say(graph := chat(saver), "again")
    assert texts(graph) == ["hello", *conversation("again")]


@pytest.mark.parametrize(
    "damage",
    [
        "checkpoints SET checkpoint = substr(checkpoint, 1, 40)",
        "checkpoints SET checkpoint = NULL",
        "checkpoints SET checkpoint = x'01'",
        "checkpoints SET metadata = '{'",
        "writes SET value = x'c1'",
        "writes SET value = x''",
        "writes SET idx = 'x' || idx",
    ],
)
def test_a_damaged_row_is_reported_and_the_rest_imported(saver, file, damage):
    with SqliteSaver.from_conn_string(str(file)) as source:
        say(chat(source), "one")
        id = list(source.list(None))[1].checkpoint["id"]
    sql(file, f"UPDATE {damage} WHERE checkpoint_id = '{id}'")
    (problem,) = import_sqlite(saver.store, file).problems
    assert (problem.thread_id, problem.checkpoint_id) == ("t", id)
    assert texts(chat(saver)) == conversation("one")


@pytest.mark.parametrize("keep_last", [None, 1])
@pytest.mark.parametrize("order", [("ours", "theirs"), ("theirs", "ours")])
def test_another_thread_of_the_same_id_is_left_alone(store, file, order, keep_last):
    graph = chat(EventLogSaver(store, keep_last=keep_last))
    with SqliteSaver.from_conn_string(str(file)) as source:
        for whose in order:
            say(graph if whose == "ours" else chat(source), whose)
    report = import_sqlite(store, file)
    (problem,) = report.problems
    assert "another thread" in str(problem) and texts(graph) == conversation("ours")
    assert report.already_there == 0


@pytest.mark.parametrize("keep_last", [None, 1])
@pytest.mark.parametrize("order", [("ours", "theirs"), ("theirs", "ours")])
@pytest.mark.parametrize("state", [MessagesState, delta_state(100)])
def test_a_second_import_displaces_no_turn_made_in_the_store(store, file, state, order, keep_last):
    graph = chat(EventLogSaver(store, keep_last=keep_last), state)
    with SqliteSaver.from_conn_string(str(file)) as source:
        say(chat(source, state), "both")
        import_sqlite(store, file)
        for whose in order:
            say(graph if whose == "ours" else chat(source, state), whose)
        theirs = {found.checkpoint["id"] for found in source.list(None, limit=3)}
    head, report = store.head, import_sqlite(store, file)
    assert {problem.checkpoint_id for problem in report.problems} == theirs
    assert (report.already_there, store.head) == (3, head)
    assert texts(graph) == conversation("both", "ours")


def test_a_question_answered_on_both_sides_keeps_the_stores_answer(saver, file):
    def asking(saver):
        return chain(saver, Notes, ask=lambda _: {"notes": [interrupt("?")]})

    with SqliteSaver.from_conn_string(str(file)) as source:
        asking(source).invoke({"notes": []}, config())
        import_sqlite(saver.store, file)
        asking(saver).update_state(config(), {"notes": ["ours"]}, as_node="ask")
        asking(source).invoke(Command(resume="theirs"), config())
    head = saver.store.head
    assert "new writes" in str(import_sqlite(saver.store, file).problems[0])
    assert saver.store.head == head


def test_a_thread_that_only_the_file_has_changed_follows_it(saver, file):
    with SqliteSaver.from_conn_string(str(file)) as source:
        say(old := chat(source), "one")
        first = old.get_state(config()).config
        for text, to in (("two", "t"), ("fork", first), ("three", "t")):
            say(old, text, to)
            assert import_sqlite(saver.store, file).problems == []
            assert texts(chat(saver)) == texts(old)
            saver.prune(["t"])
    assert saver.threads.usage("t").checkpoints == 1


@pytest.mark.parametrize("damage", ["table", "header", "page"])
def test_a_refused_file_leaves_no_new_store(file, tmp_path, damage):
    with SqliteSaver.from_conn_string(str(file)) as source:
        say(chat(source), "x" * 20_000)
        query = "SELECT rootpage, page_size FROM sqlite_master, pragma_page_size WHERE name = ?"
        page, size = source.conn.execute(query, ["writes"]).fetchone()
    if damage == "table":
        sql(file, "DROP TABLE checkpoints")
    else:
        with file.open("r+b") as opened:
            opened.seek(16 if damage == "header" else (page - 1) * size)
            opened.write(b"\xff" * 64)
    assert "sqlite" in run(tmp_path / "new", "import", file, status=2).output.lower()
    assert not (tmp_path / "new").exists()


def test_other_files_are_refused(store, file):
    with pytest.raises(InvalidInputError, match="no file"):
        import_sqlite(store, file)
    sql(file, "CREATE TABLE users (name)")
    with pytest.raises(FormatError, match="not SqliteSaver's"):
        import_sqlite(store, file)
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(FormatError, match="cannot be read"):
        import_sqlite(store, file)
    assert store.head == 0
