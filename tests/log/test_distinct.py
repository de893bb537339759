"""Reading versions without what they repeat."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import eventstore
from eventstore import CorruptionError, NewEvent
from eventstore._format import sparse
from eventstore._log import distinct
from eventstore.backends import PIECES
from eventstore.toolkit import SparseList, read_distinct
from support.versions import versions_of


def scalars(value, path=()):
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if type(value) is dict:
                yield (*path, key, "key"), key
            yield from scalars(item, (*path, key))
    elif value is not None:
        yield path, value


def everything(store):
    return range(1, store.head + 1)


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.booleans(), st.booleans())
def test_what_is_given_is_true_and_what_is_left_out_was_given_before(seed, backwards, forgetful):
    rng = random.Random(seed)
    with eventstore.open() as store, pytest.MonkeyPatch.context() as patch:
        if forgetful:
            patch.setattr(distinct, "_MAX_PIECES", 5)
            patch.setattr(sparse, "_MAX_REMEMBERED", 20)
        store.append_many(NewEvent(rng.choice("ab"), "T", it) for it in versions_of(rng, 8))
        offsets = everything(store)[:: -1 if backwards else 1]
        met = {"a": set(), "b": set()}
        found = read_distinct(store, offsets)
        for event, whole in zip(found, store.events_at(offsets), strict=True):
            given_now, there = set(scalars(event.data)), set(scalars(whole.data))
            assert (event.offset, event.hash) == (whole.offset, whole.hash)
            assert given_now <= there
            met[event.stream] |= {item for _, item in given_now}
            assert met[event.stream] >= {item for _, item in there}


@pytest.mark.parametrize(
    "item", [lambda n: n * 7919, lambda n: f"{n} " * 100], ids=["small", "large"]
)
@pytest.mark.parametrize("shape", [list, tuple, lambda items: {"items": dict(enumerate(items))}])
def test_a_growing_value_costs_about_its_last_version(store, item, shape):
    items = [*map(item, range(1500))]
    store.append_many(NewEvent("s", "T", shape(items[:n])) for n in range(50, 1501, 50))
    given_items = sum(len([*scalars(e.data)]) for e in read_distinct(store, everything(store)))
    all_items = sum(len([*scalars(e.data)]) for e in store.read())
    assert given_items < all_items / 3


def test_the_shape_of_what_is_left_out(store):
    text, items = "word " * 4000, [f"{n} " * 100 for n in range(100)]
    for number in (1, 2):
        store.append("s", "T", [number, "small", text, items[:2], [*items, number]])
    _, second = read_distinct(store, everything(store))
    assert second.data == [2, "small", None, [None, None], {100: 2}]
    assert type(second.data[-1]) is SparseList
    _, second = read_distinct(store, everything(store), whole=lambda event: event.version == 2)
    assert second == store.last("s")
    assert [e.offset for e in read_distinct(store, [1, 2], wanted=lambda e: e.version == 1)] == [1]


def test_a_large_key_is_read_the_usual_way(store):
    value = {tuple(range(1000)): 1, "k" * 10_000: 2}
    store.append("s", "T", value)
    assert [event.data for event in read_distinct(store, [1])] == [value]


def test_a_stream_that_is_erased_meanwhile_is_no_damage(store, monkeypatch):
    monkeypatch.setattr(distinct, "_MAX_PIECES", 1)
    for name in "abc":
        store.append(name, "T", [f"{name} {n} " * 100 for n in range(20)])
    events = read_distinct(store, everything(store))
    next(events)
    store.erase("b")
    assert [event.stream for event in events] == ["c"]


def test_a_missing_piece_is_damage():
    with eventstore.open() as store:
        store.append("s", "T", ["word " * 1000])
        store._log.write(lambda txn: txn.clear(PIECES, b"\x00", b"\xff" * 40))
        store._log.forget_values()
        with pytest.raises(CorruptionError):
            list(read_distinct(store, [1]))


def test_a_page_of_events_takes_a_request_for_each_level(location, monkeypatch):
    with eventstore.open(location) as store:
        items = [f"{n} " * 100 for n in range(250)]
        store.append_many(NewEvent(f"s{n % 50}", "T", items[: n + 5]) for n in range(250))
        reads, read = [], store._log.backend.read
        monkeypatch.setattr(
            store._log.backend, "read", lambda *work: reads.append(1) or read(*work)
        )
        assert len(list(read_distinct(store, range(250, 0, -1)))) == 250
        assert len(reads) <= 2 + 3 * 6  # pages of 16, 48 and 186
