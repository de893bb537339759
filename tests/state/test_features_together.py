"""Where buffered writes, transactions, sessions, indexes and pruning meet."""

import pytest

import eventstore
from eventstore import ConflictError, HistoryPrunedError
from eventstore_projections import Keys, Retention, Sessions, StateError, StateManager


class Numbers(eventstore.Index):
    name = "numbers"
    prefixes = ("$key/",)

    def rows(self, event):
        yield (event.data + 1,), None


@pytest.mark.parametrize("batch_size", [2, 100])
def test_a_refused_buffered_write_is_reported_once_and_holds_up_no_other(store, batch_size):
    store.register(Numbers())
    persistence = {"async_writes": True, "batch_size": batch_size, "flush_interval": 3600}
    with StateManager({"persistence": persistence}, store=store) as state:
        state.save_state("good", 1)
        state.save_state("bad", "no number")
        with pytest.raises(StateError, match=r"refused.*bad"):
            state.flush()
        state.save_state("later", 2)
        state.flush()
        assert state.load_state("bad") is None
        assert Keys(store).as_dict() == {"good": 1, "later": 2}


def test_a_caught_refusal_leaves_the_transaction_good(store):
    sessions, keys = Sessions(store), Keys(store)
    sessions.start("first", id="s1")
    refused = [
        lambda: sessions.start("second", id="s1"),
        lambda: store.append("s", "T", expected_version=5),
        lambda: store.delete_checkpoint("unknown"),
        lambda: keys.restore("unknown"),
        lambda: store.atomically(lambda: keys.save("k", object())),
    ]

    def work():
        for number, call in enumerate(refused):
            with pytest.raises(eventstore.EventStoreError):
                call()
            keys.save(str(number), number)

    store.atomically(work)
    assert len(keys.as_dict()) == len(refused)


def test_an_inner_transaction_that_fails_after_writing_takes_the_outer_with_it(store):
    def inner():
        store.append("s", "T")
        store.append("s", "T", expected_version=0)

    def outer():
        with pytest.raises(ConflictError):
            store.atomically(inner)

    with pytest.raises(ConflictError):
        store.atomically(outer)
    assert store.head == 0


def test_a_late_checkpoint_does_not_hide_what_was_pruned_before_it(store):
    keys = Keys(store)
    offset = keys.save("k", 1).offset
    keys.delete("k")
    assert Retention(versions_older_than=0).prune(store)
    for point in (offset, store.checkpoint(at=offset)):
        with pytest.raises(HistoryPrunedError):
            keys.restore(point)


def test_a_restore_brings_back_a_key_whose_later_versions_were_pruned_and_erased(store):
    keys = Keys(store)
    keys.save("k", "first")
    checkpoint = store.checkpoint()
    keys.save("k", "pruned")
    last = keys.save("k", "erased")
    Retention(keep_versions=1).prune(store)
    store.erase(offsets=[last.offset])
    assert keys.as_dict() == {}
    keys.restore(checkpoint)
    assert keys.as_dict() == {"k": "first"}
