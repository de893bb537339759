import enum
from datetime import datetime

import pytest

from eventstore import InvalidInputError
from eventstore_projections import StateManager


def data(episodes):
    return [episode["data"] for episode in episodes]


def test_recent_episodes_come_oldest_first(state):
    ids = [state.record_episode(n) for n in range(7)]
    state.record_introspection("apart")
    recent = state.get_recent_episodes()
    assert [(e["episode_id"], e["data"]) for e in recent] == list(zip(ids, range(7), strict=True))[
        2:
    ]
    assert ids[0].startswith("episode-")
    assert datetime.fromisoformat(recent[0]["timestamp"]) == state.store.time_at(3)
    assert state.get_recent_episodes(0) == []
    assert data(state.get_recent_introspections()) == ["apart"]
    with pytest.raises(InvalidInputError):
        state.get_recent_episodes(-1)


@pytest.mark.parametrize(
    ("criteria", "found"),
    [
        ({"goal.type": "fix"}, [0, 1]),
        ({"goal.type": "shadowed"}, []),
        ({"goal.type": "fix", "ok": None}, [0]),
        ({"file.a.py.lines.1": 7}, [2]),
        ({}, [0, 1, 2, 3]),
    ],
)
def test_a_criterion_is_literal_or_else_a_path(state, criteria, found):
    episodes = [
        {"goal": {"type": "fix"}, "ok": None},
        {"goal.type": "fix", "goal": {"type": "shadowed"}},
        {"file": {"a.py": {"lines": [3, 7]}}},
        "plain text",
    ]
    for episode in episodes:
        state.record_episode(episode)
    assert data(state.get_episodes_by_criteria(criteria)) == [episodes[n] for n in found]


@pytest.mark.parametrize("section", ["retention_policy", "memory_limits"])
def test_old_episodes_leave_queries_and_counts(store, section):
    with StateManager({section: {"max_episodes": 2}}, store=store) as state:
        for n in range(4):
            state.record_episode({"n": n})
        assert data(state.get_recent_episodes()) == [{"n": 2}, {"n": 3}]
        assert state.get_episodes_by_criteria({"n": 0}) == []
        assert state.get_statistics()["total_episodes"] == 2
        assert len(state.get_recent_episodes(archived=True)) == 4


@pytest.mark.parametrize("archive", [True, False])
def test_episodes_past_their_age_are_archived_or_pruned(store, advance, archive):
    policy = {"max_age_days": 30, "archive_old_episodes": archive}
    with StateManager({"retention_policy": policy}, store=store) as state:
        state.record_episode("31 days old")
        advance(2 * 86_400)
        state.record_episode("29 days old")
        advance(29 * 86_400)
        assert data(state.get_recent_episodes()) == ["29 days old"]
        assert len(state.get_recent_episodes(archived=True)) == 1 + archive
    assert len(list(store.read("$episodes"))) == 1 + archive


def test_erased_episodes_are_gone_archived_or_not(store):
    with StateManager({"retention_policy": {"max_episodes": 2}}, store=store) as state:
        for user in ("ana", "bo", "cy", "ana"):
            state.record_episode({"user": user})
        assert state.erase_episodes({"user": "ana"}).events == 2
        assert data(state.get_recent_episodes(archived=True)) == [{"user": "bo"}, {"user": "cy"}]


def test_a_criterion_matches_as_it_would_be_stored(state):
    colour = enum.Enum("Colour", "RED")
    state.record_episode({"colour": colour.RED})
    assert len(state.get_episodes_by_criteria({"colour": colour.RED})) == 1
    with pytest.raises(InvalidInputError):
        state.erase_episodes({})
