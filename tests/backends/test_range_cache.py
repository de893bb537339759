"""What a writer remembers is true, and saves it requests."""

import random

import eventstore
from eventstore._cache import Cache, CacheSection
from eventstore.backends import ROWS
from eventstore.backends.server.range_cache import Bucket, RangeCache


def test_it_answers_as_the_map_would_or_not_at_all():
    rng, keys, answers = random.Random(0), [bytes([n]) for n in range(16)], 0
    for _ in range(300):
        memory, truth = Bucket(), dict.fromkeys(rng.sample(keys, 8), b"old")
        for _ in range(20):
            low, high = rng.choices(keys, k=2)
            limit, reverse = rng.randint(1, 3), rng.random() < 0.5
            if rng.random() < 0.3:
                items = [
                    (k, rng.randbytes(2)) for k in keys if low <= k < high and rng.random() < 0.5
                ]
                truth = {k: v for k, v in truth.items() if not low <= k < high} | dict(items)
                memory.learn(low, high, items)
            elif (recalled := memory.recall(low, high, limit, reverse)) is not None:
                answers += 1
                within = [item for item in truth.items() if low <= item[0] < high]
                assert recalled == sorted(within, reverse=reverse)[:limit]
    assert answers > 1000


def test_it_forgets_rather_than_keep_a_large_value():
    memory = Bucket()
    memory.learn(b"a", b"z", [(b"k", b"small")])
    memory.learn(b"k", b"k\x00", [(b"k", bytes(2**20))])
    assert memory.recall(b"a", b"z", 1, True) is None


def test_a_full_bucket_keeps_its_highest_keys():
    bucket, keys = Bucket(), [n.to_bytes(2) for n in range(5000)]
    bucket.learn(b"", b"\xff", [])
    for key in keys:
        bucket.learn(key, key + b"\x00", [(key, b"value")])
    assert bucket.recall(b"", b"\xff", 1, False) is None
    assert bucket.recall(b"", b"\xff", 100, True) == [(key, b"value") for key in keys[:-101:-1]]


def test_clearing_across_buckets_leaves_none_of_them_known():
    table, cache = bytes(8) + bytes([ROWS]), RangeCache(CacheSection(Cache(2**20)))
    key = table + b"s" + bytes(24)
    cache.learn(key, key + b"\x00", [(key, b"value")])
    assert cache.recall(key, key + b"\x00", 1, False) == [(key, b"value")]
    cache.cleared(table + b"a", table + b"z")
    assert cache.recall(key, key + b"\x00", 1, False) is None


def test_a_lone_writer_asks_only_to_lock_and_to_commit(postgresql, monkeypatch):
    from psycopg import Connection

    execute, messages = Connection.execute, []
    with eventstore.open(postgresql.location()) as store:
        store.append("s", "T", 1)
        monkeypatch.setattr(Connection, "execute", lambda *a: messages.append(a) or execute(*a))
        store.atomically(lambda: store.append("s", "T", store.last("s").data + 1))
    assert len(messages) == 2
