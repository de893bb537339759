"""A log moved between any two backends is the same log."""

import itertools
import random
import threading

import pytest

import eventstore
from support.servers import SERVERS


class ByType(eventstore.Index):
    name, version = "by-type", 1

    def rows(self, event):
        yield (event.type,), None


def fill(store, seed):
    rng, messages = random.Random(seed), []
    for _ in range(5):
        messages.append(rng.randbytes(3000))
        store.append("chat\x00", "Grew", messages, id=f"{seed}-{len(messages)}")
        store.append(f"secret-{seed}", "Told", rng.randbytes(5000))
    store.checkpoint()


def contents(store):
    return [*store.read()], store.fingerprint(), store.checkpoints(), [*store.query(ByType())]


ROUTES = [
    *itertools.product(["lmdb", *SERVERS], repeat=2),
    *itertools.permutations(["lmdb", "sqlite"]),
]


@pytest.mark.parametrize("names", [*ROUTES, ("sqlite", "sqlite")], ids="-to-".join)
def test_a_backup_keeps_every_offset_and_hash(request, tmp_path, names):
    origin, destination = (
        request.getfixturevalue(name).location()
        if name in SERVERS
        else "sqlite:///" * (name == "sqlite") + str(tmp_path / str(n))
        for n, name in enumerate(names)
    )
    with eventstore.open(origin) as store:
        store.register(ByType())
        for seed in range(2):  # a first backup, and one that adds to it
            fill(store, seed)
            store.erase(f"secret-{seed - 1}", offsets=[seed + 1])
            store.backup(destination)
            with eventstore.open(destination, readonly=True) as copy:
                assert contents(copy) == contents(store)
                assert copy.verify(store.fingerprint(), projections=[ByType()]).ok
    with eventstore.open(destination) as moved:
        assert moved.append("chat\x00", "Grew").version == 11
        assert moved.streams("secret") == ["secret-1"]


def test_compaction_frees_the_pieces_of_an_erased_event(location):
    with eventstore.open(location) as store:
        store.append("s", "T", random.Random(0).randbytes(300_000))
        kept = store.append("s", "T", random.Random(1).randbytes(30_000))
        store.erase(offsets=[1])
        assert store.compact().freed_bytes > 250_000
        assert list(store.read("s")) == [kept]
        assert store.verify().ok


@pytest.mark.parametrize("pool_size", [1, 3])
def test_backups_within_a_database_do_not_wait_for_each_others_connections(server, pool_size):
    pairs = [[f"{server.location()}&pool_size={pool_size}" for _ in range(2)] for _ in range(6)]
    heads = []

    def back_up(origin, destination):
        with eventstore.open(origin) as store:
            for _ in range(2):
                store.append("s", "T")
                store.backup(destination)
            with eventstore.open(destination) as copy:
                heads.append(copy.head)

    threads = [threading.Thread(target=back_up, args=pair, daemon=True) for pair in pairs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(15)
    assert heads == [2] * len(pairs)
