"""Every command works on a server, and none shows the password."""

import json
import sys

import pytest
from langgraph.graph import START, MessagesState, StateGraph

from eventstore_projections.langgraph import EventLogSaver
from support import cli
from support.servers import PASSWORD

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def chat(location):
    builder = StateGraph(MessagesState).add_node("reply", lambda _: {"messages": [("ai", "hello")]})
    with EventLogSaver.from_conn_string(location) as saver:
        graph = builder.add_edge(START, "reply").compile(checkpointer=saver)
        graph.invoke({"messages": [("user", "hi")]}, {"configurable": {"thread_id": "t"}})


def test_the_commands(server, tmp_path, monkeypatch):
    def run(*arguments, at=None, status=0):
        result = cli.run(at or location, *arguments, status=status)
        assert PASSWORD not in result.output
        return result.stdout

    location, imported = server.location(), server.location()
    monkeypatch.chdir(tmp_path)
    run("show", status=1)
    run("set", "k", "1")
    checkpoint = run("checkpoint").strip()
    run("set", "k", "2")
    assert "2" in run("diff", checkpoint, "now") and "2" in run("history", "k")
    run("restore", checkpoint)
    assert json.loads(run("show", "-n", "default", "--json")) == {"k": 1}

    run("run", "--task", "Try it", "--", sys.executable, "-m", "eventstore_tools", "set", "j", "3")
    assert run("get", "j") == "3\n"
    assert "Try it" in run("session", "list") and "Try it" in run("status")
    run("ledger", "--check")

    chat(location)
    run("thread", "copy", "t", "u")
    assert "hello" in run("thread", "show", "u")

    run("delete", "j")
    run("erase", "--key", "j", "--yes")
    run("get", "j", status=1)
    run("backup", server.location())
    run("archive", server.location(), "--keep-versions", "1")
    run("prune", "--keep-thread-checkpoints", "1")
    for arguments in (["compact"], ["replay", "--rebuild"], ["stats"], ["log"], ["replay"]):
        assert run(*arguments)

    (tmp_path / "export.jsonl").write_text(run("export"))
    assert PASSWORD not in (tmp_path / "export.jsonl").read_text()
    run("import", "export.jsonl", at=imported)
    run("verify", "--fingerprint", run("fingerprint").strip(), at=imported)
    assert run("get", "k", at=imported) == "1\n"
