"""When LangGraph or Pydantic changes inside, the saver loses speed or one feature, and no more."""

import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest

import eventstore
from eventstore_projections.langgraph import EventLogSaver
from support.graphs import chat, conversation, delta_state, say, texts

PROGRAM = """
import sys
from support.graphs import *
{change}
import eventstore
from eventstore_projections.langgraph import EventLogSaver, _internals

saver = EventLogSaver(eventstore.open(sys.argv[1]))
for state, thread in ((MessagesState, "plain"), (delta_state(2), "delta")):
    graph = chat(saver, state)
    for turn in range(3):
        say(graph, turn, thread)
    assert texts(graph, thread) == conversation("old", "older", 0, 1, 2)
try:
    say(chat(saver, TranscriptState), "hello", "transcript")
except Exception as error:
    print("no transcripts")
print(len(_internals.MESSAGE_CLASSES), "classes")
"""

CHANGES = {
    "nothing": ("", "4 classes\n"),
    "private names": (
        "from langgraph.checkpoint.serde import types\n"
        "del types._DeltaSnapshot, types._TranscriptRef",
        "no transcripts\n4 classes\n",
    ),
    "a message has more state": (
        "init = AIMessage.__init__\n"
        "def with_state(self, *args, **fields):\n"
        "    init(self, *args, **fields)\n"
        "    object.__setattr__(self, '__pydantic_private__', {})\n"
        "AIMessage.__init__ = with_state",
        "3 classes\n",
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_threads_go_on_after_a_change_of(name, saver, path):
    change, printed = CHANGES[name]
    for graph, thread in ((chat(saver), "plain"), (chat(saver, delta_state(2)), "delta")):
        say(graph, "old", thread)
        say(graph, "older", thread)
    command = [sys.executable, "-c", PROGRAM.format(change=change), path]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    assert subprocess.check_output(command, env=environment, text=True) == printed


@pytest.mark.parametrize("cache_bytes", [0, 50_000])
def test_the_saver_stays_within_the_stores_budget(cache_bytes, monkeypatch):
    monkeypatch.delattr(gc, "disable")
    with eventstore.open(cache_bytes=cache_bytes) as store:
        graph, said = chat(EventLogSaver(store)), [f"{n} {'word ' * 100}" for n in range(55)]
        for text in said:
            say(graph, text)
        assert texts(graph) == conversation(*said)
        assert cache_bytes / 2 <= store.metrics().cache_bytes <= cache_bytes
