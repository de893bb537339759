import random

import pytest

import eventstore
from eventstore._audit import walk
from eventstore._cache import Cache, CacheSection
from eventstore._format.split import Tree
from eventstore._format.values import encode
from eventstore.backends import LOG, PIECES


def stored_bytes(store, tables=(LOG, PIECES)):
    items = (
        item for table in tables for item in walk.items(store._log, table, b"\0", b"\xff" * 99)
    )
    return sum(len(key) + len(value) for key, value in items)


def noise(rng, size):
    return rng.randbytes(size // 2).hex()


def growing(rng):
    messages = []
    while True:
        messages.append({"role": "user", "content": noise(rng, 1000)})
        yield messages


def sliding(rng):
    return (messages[-100:] for messages in growing(rng))


def inside_a_document(rng):
    return ({"step": len(m), "chat": {"messages": tuple(m)}, "done": False} for m in growing(rng))


def one_field_changed(rng):
    document = {f"field {n}": noise(rng, 300) for n in range(300)}
    while True:
        document[f"field {rng.randrange(300)}"] = noise(rng, 300)
        yield document


def text_edited(rng):
    text = noise(rng, 200_000)
    while True:
        at = rng.randrange(len(text))
        text = text[:at] + "an insertion" + text[at:]
        yield text


def small_items(rng):
    numbers = [rng.random() for _ in range(10_000)]
    while True:
        numbers.append(rng.random())
        yield numbers


@pytest.mark.parametrize(
    ("versions", "bytes_per_version"),
    [
        (growing, 1300),
        (sliding, 1900),
        (inside_a_document, 1500),
        (one_field_changed, 1700),
        (text_edited, 4500),
        (small_items, 1500),
    ],
)
def test_a_version_costs_what_changed(store, versions, bytes_per_version):
    source = versions(random.Random(1))
    for _ in range(150):
        store.append("s", "T", next(source))
    before = stored_bytes(store)
    for _ in range(100):
        store.append("s", "T", next(source))
    assert stored_bytes(store) - before < 100 * bytes_per_version
    with eventstore.open(store.location, readonly=True, cache_bytes=10_000) as other:
        for event, value in zip(other.read("s"), versions(random.Random(1)), strict=False):
            assert event.data == value


def test_an_element_is_shared_between_different_lists(store):
    message = random.Random(1).randbytes(1500)
    store.append("s", "Written", {"writes": [["messages", [message]]]})
    before = stored_bytes(store, [PIECES])
    store.append("s", "Saved", {"values": {"messages": [b"first" * 20, message, message]}})
    assert stored_bytes(store, [PIECES]) == before


def test_sharing_stops_at_the_edge_of_a_stream(store):
    value = random.Random(1).randbytes(50_000)
    store.append("a", "T", value)
    store.append("b", "T", value)
    store.erase("a")
    assert store.last("b").data == value
    store.erase("b")
    assert stored_bytes(store, [PIECES]) == 0
    store.append("a", "T", value)
    with eventstore.open(store.location, readonly=True) as other:
        assert other.last("a").data == value


def test_a_value_larger_than_the_first_map_is_stored(store):
    value = random.Random(1).randbytes(70 * 2**20)
    store.append("s", "T", value)
    assert store.last("s").data == value


def test_remembering_lists_changes_no_cut():
    rng, recent, items = random.Random(0), CacheSection(Cache(1 << 24)), []
    for _ in range(200):
        item = rng.randbytes(rng.choice([5, 100, 200, 1500, 9000]))
        if rng.random() < 0.8 or not items:
            items.append(rng.choice([item, [item, item], {"a": item}]))
        elif rng.random() < 0.5:
            items[rng.randrange(len(items))] = item
        else:
            del items[rng.randrange(len(items)) :]
        encoded = encode([1, [0, items], items[:-1]])
        quick, plain = Tree(encoded, recent), Tree(encoded)
        assert quick.root == plain.root
        assert {part: quick.piece(part) for part in plain.pieces} == plain.pieces


def test_a_list_that_grows_from_a_refused_or_erased_one_is_whole(store):
    items = [random.Random(n).randbytes(500) for n in range(60)]
    with pytest.raises(eventstore.VersionConflictError):
        store.append("s", "T", items[:40], expected_version=9)
    store.append("s", "T", items[:50])
    with eventstore.open(store.location) as other:
        assert other.last("s").data == items[:50]
        other.erase("s")
        store.append("s", "T", items)
        assert other.last("s").data == items
