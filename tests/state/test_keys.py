import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta

import pytest

from eventstore import InvalidInputError, LimitError, NewEvent
from eventstore_projections import Keys, StateError, StateManager, diff_values


def test_a_key_is_saved_loaded_and_deleted(state):
    assert state.load_state("k", "absent") == "absent"
    state.save_state("k", None)
    assert state.load_state("k", "absent") is None
    state.delete_state("k")
    state.delete_state("k")
    assert state.load_state("k", "absent") == "absent"
    assert [(c.version, c.deleted) for c in state.history("k")] == [(1, False), (2, True)]


def test_namespaces_are_paths_and_never_collide(state):
    names = [("user", "ana:prefs"), ("user:ana", "prefs"), ("users", "k"), ("user/ana", "prefs")]
    names += [("user%2Fana", "prefs"), ("", ""), ("/" * 4096, "%" * 4096), ("\0", "\ud800")]
    for namespace, key in names:
        state.save_state(key, [namespace, key], namespace)
    state.clear_namespace("user")
    loaded = [state.load_state(key, None, namespace) for namespace, key in names]
    assert loaded == [None, None, *map(list, names[2:])]


def test_bad_names_and_deadlines_are_refused(state):
    with pytest.raises(LimitError, match="A key has 4,097"):
        state.save_state("k" * 4097, 1)
    for arguments in ({"namespace": None}, {"ttl": -1}, {"ttl": "1m"}, {"meta": {"expires_at": 1}}):
        with pytest.raises(InvalidInputError):
            state.save_state("k", 1, **arguments)
    with pytest.raises(InvalidInputError):
        state.clear_namespace(None)
    assert state.store.head == 0


def test_a_value_is_loaded_as_a_named_class(state):
    @dataclass
    class Prefs:
        theme: str

    state.save_state("k", Prefs("dark"))
    assert state.load_state("k") == {"theme": "dark"}
    assert state.load_state("k", type=Prefs) == Prefs("dark")


def test_short_term_state_expires_but_stays_in_its_past(state, advance):
    state.save_state("k", "old")
    state.save_state("k", "short", ttl=timedelta(minutes=1))
    checkpoint, then = state.checkpoint(), state.store.now()
    assert state.load_state("k") == "short"
    advance(61)
    assert state.load_state("k") is state.load_state("k", at=state.store.now()) is None
    assert {state.load_state("k", at=at) for at in (2, checkpoint, then)} == {"short"}
    assert state.restore(checkpoint) == []
    assert state.get_statistics()["total_keys"] == 0


def test_restore_appends_only_what_differs_and_can_be_undone(state):
    for key in ("same", "changed", "deleted", "there and back"):
        state.save_state(key, 1)
    checkpoint = state.checkpoint()
    state.save_state("changed", True)
    state.delete_state("deleted")
    state.save_state("new", 1, "other")
    state.save_state("there and back", 2)
    state.save_state("there and back", 1)
    state.record_episode("stays")
    before = state.store.head
    changes = state.restore(checkpoint)
    assert [(c.key, c.value, c.deleted, c.restored_from) for c in changes] == [
        ("changed", 1, False, 4),
        ("deleted", 1, False, 4),
        ("new", None, True, 4),
    ]
    assert len(state.get_recent_episodes()) == 1
    state.restore(before)
    assert list(Keys(state.store).diff(before)) == []
    assert state.load_state("changed") is True


def test_an_unknown_checkpoint_is_a_state_error(state):
    for call in (state.restore, state.delete_checkpoint, lambda at: state.load_state("k", at=at)):
        with pytest.raises(StateError, match="checkpoint-none"):
            call("checkpoint-none")


def test_statistics_and_the_list_of_checkpoints(state):
    state.save_state("k", "x" * 1000, "b")
    state.save_state("k", 1, "a")
    state.record_episode({})
    first = state.checkpoint()
    state.record_episode({})
    second = state.checkpoint()
    listed = state.list_checkpoints()
    assert [(c["checkpoint_id"], c["episode_count"], c["offset"]) for c in listed] == [
        (first, 1, 3),
        (second, 2, 5),
    ]
    expected = {"total_keys": 2, "total_episodes": 2, "total_checkpoints": 2}
    expected |= {"namespaces": ["a", "b"], "memory_size_bytes": 1004}
    assert expected.items() <= state.get_statistics().items()


@pytest.mark.parametrize("async_writes", [False, True])
def test_one_key_more_than_the_limit_is_refused(store, async_writes):
    config = {"memory_limits": {"max_state_keys": 5}, "persistence": {"async_writes": async_writes}}
    with StateManager(config, store=store) as state, ThreadPoolExecutor(8) as pool:
        saves = [pool.submit(state.save_state, f"k{n}", n) for n in range(20)]
        saved = [n for n, save in enumerate(saves) if not isinstance(save.exception(), StateError)]
        assert len(saved) == 5
        state.save_state(f"k{saved[0]}", "again")
        state.delete_state(f"k{saved[1]}")
        state.save_state("another", 1)
        assert state.get_statistics()["total_keys"] == 5


def test_the_key_limit_follows_other_writers_erasures_and_expiry(store, monkeypatch):
    keys, counts = Keys(store), []
    state = StateManager({"memory_limits": {"max_state_keys": 3}}, store=store)
    latest = store.latest
    monkeypatch.setattr(store, "latest", lambda *a, **k: counts.append(1) or latest(*a, **k))

    def has_room():
        try:
            state.save_state(name := f"probe {store.head}", 0)
        except StateError:
            return False
        return keys.delete(name)

    for key in "abc":
        keys.save(key, 0)
    store.append("other", "T")
    assert not has_room()
    keys.erase("a")
    assert has_room()
    keys.save("short", 0, ttl=0)
    keys.delete("b")
    deletion = store.head
    keys.save("d", 0)
    assert has_room()
    store.erase(offsets=[deletion])  # which brings the key back
    assert not has_room()
    assert len(counts) == 1

    def abandoned():
        keys.delete("c")
        assert has_room()
        raise KeyError

    with pytest.raises(KeyError):
        store.atomically(abandoned)
    store.append_many([NewEvent("other", "T")] * 5)
    assert not has_room()


def test_a_short_term_key_that_is_saved_again_and_again_does_not_grow_the_file(store, finish_tasks):
    rng, keys = random.Random(0), Keys(store)
    for _ in range(150):
        keys.save("frame", rng.randbytes(500_000), ttl=0.001)
        finish_tasks()
    assert store.size_bytes < 40 * 2**20


def test_values_differ_down_to_the_field():
    before = {"n": 1, "gone": 0, "list": ["a", {"b": 1}, "c", "d"], "nan": float("nan")}
    after = {"n": True, "list": ["new", "a", {"b": 2}, "c"], "nan": float("nan"), "came": None}
    assert list(diff_values(before, after)) == [
        (("n",), "changed", 1, True),
        (("gone",), "removed", 0, None),
        (("list", 0), "added", None, "new"),
        (("list", 2, "b"), "changed", 1, 2),
        (("list", 3), "removed", "d", None),
        (("came",), "added", None, None),
    ]
