import pytest

from eventstore import HistoryPrunedError, InvalidInputError, Removal
from eventstore._removal.explanations import explanation
from eventstore_projections import Keys, Retention
from eventstore_projections._keys.retention import expired_keys


def values(state, key):
    return ["deleted" if change.deleted else change.value for change in state.history(key)]


def test_versions_go_by_count_but_not_a_checkpoints(state):
    for n in range(6):
        state.save_state("k", n)
        if n == 1:
            checkpoint = state.checkpoint()
    Retention(keep_versions=2).prune(state.store)
    assert values(state, "k") == [1, 4, 5]
    with pytest.raises(HistoryPrunedError):
        state.restore(1)
    state.restore(checkpoint)
    assert state.load_state("k") == 1


def test_versions_go_by_the_age_of_what_replaced_them(state, advance):
    for key in ("replaced long ago", "replaced lately", "current", "deleted"):
        state.save_state(key, "old")
    state.save_state("replaced long ago", "new")
    state.delete_state("deleted")
    advance(100)
    state.save_state("replaced lately", "new")
    Retention(versions_older_than=50).prune(state.store)
    assert values(state, "replaced long ago") == ["new"]
    assert values(state, "replaced lately") == ["old", "new"]
    assert values(state, "current") == ["old"]
    assert values(state, "deleted") == []
    with pytest.raises(HistoryPrunedError):
        state.restore(4)  # no event is left of "deleted", yet it had a value there


def test_a_delete_stays_while_an_older_save_does(state):
    state.save_state("k", 1)
    state.checkpoint()
    state.save_state("k", 2)
    state.delete_state("k")
    state.save_state("k", 3)
    Retention(keep_versions=1).prune(state.store)
    assert values(state, "k") == [1, "deleted", 3]


def test_expired_values_are_pruned_and_do_not_hinder_a_restore(state, advance):
    state.save_state("long", 1)
    state.save_state("short", 1, ttl=10)
    state.save_state("longer", 1, ttl=1000)
    state.save_state("long", 2)
    advance(11)
    assert list(expired_keys(state.store)) == [2]
    state.flush()
    assert values(state, "short") == []
    state.save_state("short", "again")
    state.restore(3)
    assert Keys(state.store).as_dict() == {"long": 1, "longer": 1}


def test_an_expired_value_never_uncovers_an_older_one(state, advance):
    state.save_state("k", "long")
    state.save_state("k", "short", ttl=10)
    advance(11)
    state.flush()
    assert state.load_state("k") is None
    assert values(state, "k") == ["long", "deleted"]


def test_retention_that_says_nothing_prunes_nothing(state):
    for n in range(3):
        state.save_state("k", n)
        state.record_episode(n)
    assert Retention().prune(state.store) == {"expired": Removal()}


@pytest.mark.parametrize(
    "wrong",
    [
        {"keep_versions": 0},
        {"keep_episodes": -1},
        {"keep_thread_checkpoints": True},
        {"versions_older_than": "1d"},
        {"episodes_older_than": -1},
        {"threads_idle_for": -1},
        {"jobs_older_than": -1},
    ],
)
def test_a_wrong_limit_is_refused_by_its_name(wrong):
    with pytest.raises(InvalidInputError, match=next(iter(wrong))):
        Retention(**wrong)


def test_no_restore_brings_back_what_was_erased(state):
    for namespace in ("user", "user:ana", "users"):
        state.save_state("k", 1, namespace)
    state.save_state("gone", 1, "user:ana")
    checkpoint = state.checkpoint()
    state.delete_state("gone", "user:ana")
    assert state.erase_namespace("user").events == 4
    assert state.restore(checkpoint) == []
    assert state.store.streams("$key/") == ["$key/users/k"]


@pytest.mark.parametrize("reason", ["cleanup", "$cleanup", "$expired"])
def test_a_reason_does_not_decide_whether_a_restore_is_refused(store, reason):
    keys = Keys(store)
    first = keys.save("k", "first").offset
    keys.save("k", "second")
    assert store.prune(lambda _: [first], reason=reason).events == 1
    with pytest.raises(HistoryPrunedError):
        keys.restore(first)
    assert keys.load("k") == "second"


def test_an_old_log_says_by_its_reason_that_only_expired_values_went(store, monkeypatch):
    def as_released(type, offsets, reason, blocks_restore):
        return explanation(type, offsets, reason)

    monkeypatch.setattr("eventstore._removal.prune.explanation", as_released)
    keys = Keys(store)
    first = keys.save("k", "brief", ttl=0).offset
    keys.save("k", "second")
    assert store.prune(expired_keys, reason="$expired").events == 1
    assert [change.deleted for change in keys.restore(first)] == [True]
