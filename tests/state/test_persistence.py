"""A ``PersistenceLayer`` follows the log."""

import copy
import itertools
import json
import subprocess
import sys
import threading
import time

import pytest

import eventstore
from eventstore_projections import (
    ConfigError,
    JSONPersistence,
    Keys,
    PersistenceLayer,
    Retention,
    StateError,
    StateManager,
)
from eventstore_projections._manager import mirror

QUIET = {"checkpoint_interval": 0}
EPISODES = [
    {"episode_id": "e", "timestamp": "2025-01-01T10:00:00", "data": {"n": 1}},
    {"episode_id": "e", "timestamp": "2025-01-01T10:00:01", "data": {"n": 2}},
]
OLD = {
    "checkpoint_id": "old",
    "timestamp": "2025-01-01T10:00:00",
    "memory_store": {"default:n": 1, "default:secret": "s", "default:gone": True},
    "episode_count": 1,
}


class Memory(PersistenceLayer):
    """``fails`` is asked before each call that writes."""

    def __init__(self, state=(), episodes=()):
        self.state, self.episodes, self.checkpoints = dict(state), list(episodes), {}
        self.calls, self.fails = [], lambda: False

    def _note(self, *call):
        if self.fails():
            raise ConnectionError("down")
        self.calls.append(call)

    def save(self, key, value):
        self._note(key, value)
        self.state[key] = json.loads(json.dumps(value))

    def load(self, key):
        return self.state.get(key)

    def delete(self, key):
        self._note(key)
        del self.state[key]

    def load_all_state(self):
        return self.state

    def save_episode(self, episode):
        self._note("episode", episode["data"])
        self.episodes.append(episode)

    def load_episodes(self, limit=None):
        return self.episodes[-limit:] if limit else self.episodes

    def save_checkpoint(self, checkpoint):
        self._note("checkpoint")
        self.checkpoints[checkpoint["checkpoint_id"]] = checkpoint

    def load_checkpoint(self, checkpoint_id):
        return self.checkpoints.get(checkpoint_id)


class Files(JSONPersistence):
    """A subclass is served through its public methods."""


@pytest.fixture(params=[Memory, JSONPersistence, Files])
def layer(request, tmp_path):
    return Memory() if request.param is Memory else request.param(tmp_path / "files")


@pytest.fixture(autouse=True)
def no_background(monkeypatch):
    monkeypatch.setattr(mirror, "_EVERY_SECONDS", 3600)


def manager(store, layer, **config):
    return StateManager(QUIET | config, store=store, persistence=layer)


def test_it_is_taken_in_once_and_then_follows(store, layer):
    for name, value in {"user:ana:prefs": "dark", "default:n": 2, "bare": 0}.items():
        layer.save(name, value)
    for episode in EPISODES:
        layer.save_episode(episode)
    with manager(store, layer) as state:
        assert (state.load_state("prefs", None, "user:ana"), state.load_state("bare")) == (
            "dark",
            0,
        )
        assert state.get_recent_episodes() == EPISODES
        state.save_state("prefs", "light", "user:ana")
        with pytest.raises(StateError, match="same name"):
            state.save_state("ana:prefs", 1, "user")
        state.delete_state("n")
        state.record_episode("new")
        id, episodes = state.checkpoint(), state.get_recent_episodes()
    expected = {"user:ana:prefs": "light", "default:bare": 0}
    assert (layer.load_all_state(), layer.load("default:n")) == (expected, None)
    assert (layer.load_episodes(), layer.load_episodes(1)) == (episodes, episodes[-1:])
    saved = layer.load_checkpoint(id)
    assert (saved["memory_store"], saved["episode_count"]) == (expected, 3)
    head = store.head
    manager(store, layer).close()
    assert (store.head, layer.load_episodes()) == (head, episodes)


@pytest.mark.filterwarnings("ignore:.*by hand")
def test_the_log_stays_the_truth(store, layer):
    with manager(store, layer) as state:
        state.save_state("k", 1)
    layer.save("default:k", "tampered")
    with pytest.warns(UserWarning, match="overwritten|by hand"), manager(store, layer) as state:
        assert state.load_state("k") == layer.load("default:k") == 1


def test_restores_and_erasures_reach_it_and_its_checkpoints(store, layer):
    with manager(store, layer) as state:
        state.save_state("secret", "s")
        state.save_state("prefs", 1, "user:ana")
        kept, deleted = state.checkpoint(), state.checkpoint()
        state.save_state("prefs", 2, "user:ana")
        state.save_state("later", 2)
        state.flush()
        state.delete_checkpoint(deleted)
        state.restore(kept)
        state.flush()
        assert layer.load_all_state() == {"default:secret": "s", "user:ana:prefs": 1}
        state.erase_state("secret")
        assert layer.load_all_state() == {"user:ana:prefs": 1}
        assert "secret" not in repr([layer.load_checkpoint(id) for id in (kept, deleted)])
        assert layer.load_checkpoint(kept)["memory_store"] == {"user:ana:prefs": 1}
        with pytest.raises(StateError):
            state.restore(deleted)
    Keys(store).erase_namespace("user")  # while no manager runs
    manager(store, layer).close()
    assert layer.load_all_state() == layer.load_checkpoint(kept)["memory_store"] == {}


def test_a_short_term_key_leaves_it(store, layer, monkeypatch):
    with manager(store, layer) as state:
        state.save_state("k", 1, ttl=60)
        state.flush()
        assert layer.load("default:k") == 1
        later = store.now().replace(year=store.now().year + 4)
        monkeypatch.setattr(store, "now", lambda: later)
    assert layer.load_all_state() == {}


def test_a_checkpoint_from_before_the_log_is_restored_but_for_what_was_erased(store, layer):
    layer.save_checkpoint(OLD)
    for name, value in {"default:n": 2, "default:secret": "s", "default:new": 3}.items():
        layer.save(name, value)
    with manager(store, layer) as state:
        state.restore("old")
        assert Keys(store).as_dict() == {"n": 1, "secret": "s", "gone": True}
        layer.save_checkpoint(OLD | {"checkpoint_id": "other"})
        state.erase_state("secret")
        with pytest.warns(UserWarning, match="may have been erased"):
            state.restore("other")
        assert Keys(store).as_dict() == {"n": 1, "gone": True}
        with pytest.raises(StateError, match="no checkpoint"):
            state.restore("../nowhere")


def test_a_log_that_has_keys_keeps_them_and_the_layers_values_are_history(store, layer):
    Keys(store).save("both", "the log's")
    layer.save("default:both", "the layer's")
    layer.save("default:one", 1)
    with pytest.warns(UserWarning, match="default:both"), manager(store, layer) as state:
        assert [c.value for c in state.history("both")] == ["the log's", "the layer's", "the log's"]
    assert layer.load_all_state() == {"default:both": "the log's", "default:one": 1}


def script(state):
    state.save_state("a", 1)
    state.record_episode("one")
    state.save_state("a", 2)
    state.save_state("b", 3)
    state.checkpoint()
    state.delete_state("a")
    state.record_episode("two")


IN_ORDER = [
    ("default:a", 1),
    ("episode", "one"),
    ("default:a", 2),
    ("default:b", 3),
    ("checkpoint",),
    ("default:a",),
    ("episode", "two"),
]


@pytest.mark.parametrize("failing", range(len(IN_ORDER)))
@pytest.mark.parametrize("restarts", [False, True])
def test_every_change_arrives_in_order_whichever_call_fails(store, failing, restarts):
    layer, calls = Memory(), itertools.count()
    state = manager(store, layer)
    layer.fails = lambda: next(calls) == failing
    script(state)
    with pytest.raises(eventstore.StorageError, match=r"Memory is behind.*down"):
        state.flush()
    if restarts:
        del state
        Retention(keep_versions=1).prune(store)
        state = manager(store, layer)
    state.close()
    assert list(dict.fromkeys(layer.calls)) == IN_ORDER
    assert layer.state == {"default:b": 3}
    assert [episode["data"] for episode in layer.episodes] == ["one", "two"]


def test_a_layer_that_is_down_stops_no_write_and_no_start(store):
    layer = Memory()
    layer.fails = lambda: True
    for number in range(2):
        state = manager(store, layer)
        state.save_state("k", number)
        with pytest.raises(eventstore.StorageError):
            state.close()
    layer.fails = lambda: False
    manager(store, layer).close()
    assert layer.calls == [("default:k", 0), ("default:k", 1)]


def test_a_value_that_it_cannot_hold_blocks_it_only_until_it_is_replaced(store):
    with manager(store, layer := Memory()) as state:
        state.save_state("k", b"no JSON")
        with pytest.raises(eventstore.StorageError, match=r"'default:k': TypeError"):
            state.flush()
        state.save_state("k", 1)
    assert layer.state == {"default:k": 1}


def test_a_refused_episode_or_checkpoint_is_named_with_what_unblocks_the_layer(store):
    class Strict(Memory):
        def save_episode(self, episode):
            super().save_episode(json.loads(json.dumps(episode)))

        def save_checkpoint(self, checkpoint):
            super().save_checkpoint(json.loads(json.dumps(checkpoint)))

    with manager(store, layer := Strict()) as state:
        state.save_state("k", b"no JSON")
        checkpoint = state.checkpoint()
        state.save_state("k", 1)
        state.record_episode({"bad": True, "value": b"no JSON"})
        with pytest.raises(eventstore.StorageError, match=f"{checkpoint}.*delete that checkpoint"):
            state.flush()
        state.delete_checkpoint(checkpoint)
        with pytest.raises(eventstore.StorageError, match=r"offset \d+.*erase that episode"):
            state.flush()
        state.erase_episodes({"bad": True})
        state.record_episode("good")
    assert layer.state == {"default:k": 1}
    assert [episode["data"] for episode in layer.episodes] == ["good"]


def test_an_async_layer_is_refused(store):
    class Async(Memory):
        async def save(self, key, value):
            pass

    with pytest.raises(ConfigError, match=r"Async\.save is async"):
        manager(store, Async())


def test_a_second_layer_of_one_class_is_not_passed_over_quietly(store):
    with manager(store, Memory()) as state:
        state.save_state("k", 1)
    with pytest.warns(UserWarning, match="identity") as told:
        manager(store, Memory({"default:k": 2, "default:new": 3})).close()
    overwritten, left = (str(warning.message) for warning in told)
    assert "overwritten: 'default:k'." in overwritten and "taken in: 'default:new'." in left


@pytest.mark.filterwarnings("ignore:.*not taken in")
def test_an_empty_layer_is_filled_and_keys_that_are_not_ours_stay(store):
    with manager(store, first := Memory()) as state:
        script(state)
    with manager(store, second := Memory({"theirs:k": 0})) as state:
        state.save_state("secret", 1)
        state.flush()
        state.erase_state("secret")
    assert second.state == first.state | {"theirs:k": 0}
    assert (second.episodes, second.checkpoints) == (first.episodes, first.checkpoints)


@pytest.mark.parametrize("is_shared", [True, False])
def test_two_managers_take_turns(store, is_shared):
    one = Memory()
    other = one if is_shared else Memory()
    with manager(store, one) as first, manager(store, other) as second:
        for number, state in enumerate([first, second] * 2):
            state.save_state(f"k{number}", number)
            state.record_episode(number)
            state.flush()
        first.erase_state("k1")
    for layer in (one, other):
        assert layer.state == {"default:k0": 0, "default:k2": 2, "default:k3": 3}
        assert [episode["data"] for episode in layer.episodes] == [0, 1, 2, 3]


def test_it_sees_nothing_of_a_transaction_that_fails(store):
    with manager(store, layer := Memory()) as state, pytest.raises(ZeroDivisionError):
        state.atomically(lambda: (state.save_state("k", 1), state.flush(), 1 / 0))
    assert layer.calls == []


def test_it_follows_in_the_background_and_a_stuck_one_holds_up_no_write(store, monkeypatch):
    monkeypatch.setattr(mirror, "_EVERY_SECONDS", 0.01)
    layer, is_called, may_go_on = Memory(), threading.Event(), threading.Event()
    layer.fails = lambda: (is_called.set(), may_go_on.wait(60), False)[-1]
    with manager(store, layer) as state:
        state.save_state("k", 1)
        assert is_called.wait(60)
        state.save_state("k", 2)
        assert layer.state == {}
        may_go_on.set()
        while layer.state != {"default:k": 2}:
            time.sleep(0.01)


PROGRAM = """
import os, sys
from eventstore_projections import JSONPersistence, StateManager
class Files(JSONPersistence): pass
state = StateManager({"data_dir": "store"}, persistence=Files("files"))
state.save_state(sys.argv[1], 1)
if sys.argv[1] == "crashed":
    os._exit(0)
"""


def test_a_crash_is_made_up_for_and_an_exit_needs_no_close(tmp_path):
    for name in ("crashed", "exited"):
        subprocess.run([sys.executable, "-c", PROGRAM, name], cwd=tmp_path, check=True)
    assert Files(tmp_path / "files").load_all_state() == {"default:crashed": 1, "default:exited": 1}


def test_what_cannot_be_taken_in_is_left_for_the_next_time(store):
    with pytest.raises(ConfigError, match="PersistenceLayer"):
        manager(store, {})
    layer = Memory({"default:good": 1, "default:bad": object()})
    before = copy.copy(layer.state)
    with pytest.raises(eventstore.InvalidValueError):
        manager(store, layer)
    assert (store.head, layer.state) == (0, before)
    del layer.state["default:bad"]
    with manager(store, layer) as state:
        assert state.load_state("good") == 1


def test_json_files_lose_erased_episodes_and_deleted_checkpoints(store, tmp_path):
    with manager(store, layer := JSONPersistence(tmp_path / "files")) as state:
        state.record_episode({"user": "ana"})
        id = store.checkpoint(id="../odd/" * 40)
        state.flush()
        assert layer.load_checkpoint(id)["episode_count"] == 1
        state.delete_checkpoint(id)
        state.erase_episodes({"user": "ana"})
    assert (layer.load_episodes(), list(tmp_path.rglob("checkpoints/*"))) == ([], [])
    assert store.consumers() == {}
