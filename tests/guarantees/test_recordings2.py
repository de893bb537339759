"""Recordings are for ever. If a test here fails, mend the code."""

import asyncio

import pytest

import eventstore
from eventstore_projections import Recordings
from eventstore_projections.claude_agent_sdk import EventLogSessionStore
from guarantees.make_recordings2 import FOLDER, KEY, Programs
from support.transcripts import asked


@pytest.fixture
def old(path):
    eventstore.import_log(FOLDER / "export.jsonl", path)
    with eventstore.open(path) as store:
        yield store


@pytest.mark.parametrize(
    ("id", "result"),
    [
        ("agent", "Late."),
        ("tasks", ["item", "quick", "slow", "last"]),
        ("tasks fork", ["item", "quick", "slow", "last"]),
        ("cleanup", ["pooled", "resolved"]),
        ("cleanup fork", ["pooled", "resolved"]),
    ],
)
def test_old_recordings_replay_and_resume(old, id, result):
    for block in (Recordings(old).replay, Recordings(old).record):
        programs = Programs()
        with block(id):
            assert getattr(programs, id.split()[0])() == result and programs.ran == []


def test_a_conversation_that_was_dropped_once_goes_on(old):
    transcripts, entries = EventLogSessionStore(old), [asked("a", None, "Again")]
    assert asyncio.run(transcripts.load(KEY)) == entries
    entries.append(asked("b", "a", "New"))
    asyncio.run(transcripts.append(KEY, entries))
    assert asyncio.run(transcripts.load(KEY)) == entries
