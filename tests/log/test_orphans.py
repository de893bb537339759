"""The space of removed values is used again, with no compaction."""

import random
import threading

import eventstore
from eventstore._copying import orphans
from eventstore._format import rows
from eventstore_projections.langgraph import EventLogSaver
from support.graphs import chain, config

STREAM = "$own/s"


def keep_last(store, count=1):
    store.prune(lambda _: list(store.offsets(STREAM))[:-count])


def stored_bytes(store):
    return store.usage()[STREAM].stored_bytes


def test_the_pieces_of_removed_events_go_and_shared_ones_stay(location):
    rng = random.Random(0)
    shared = rng.randbytes(50_000)
    with eventstore.open(location) as store:
        for _ in range(6):
            last = store.append(STREAM, "T", [shared, rng.randbytes(100_000)])
        keep_last(store, 2)
        store.erase(offsets=[last.offset - 1])
    with eventstore.open(location) as store:
        assert 150_000 < stored_bytes(store) < 170_000
        assert store.last(STREAM).data == last.data
        assert store.verify().ok


def test_a_screenshot_each_turn_does_not_grow_the_file(store, finish_tasks):
    class Screen(dict):
        image: bytes

    rng = random.Random(0)
    graph = chain(
        EventLogSaver(store, keep_last=2), Screen, look=lambda _: {"image": rng.randbytes(500_000)}
    )
    for _ in range(100):
        graph.invoke({}, config())
        finish_tasks()
    assert store.size_bytes < 30 * 2**20


def test_values_that_come_back_during_sweeps_and_compactions_stay_whole(store):
    rng, is_done = random.Random(0), threading.Event()
    values = [[rng.randbytes(300) for _ in range(200)] for _ in range(3)]

    def sweep():
        while not is_done.is_set():
            orphans.sweep_streams(store._log, [rows.name_id(STREAM)])

    def compact():
        while not is_done.is_set():
            store.compact()

    threads = [threading.Thread(target=work) for work in (sweep, compact)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(80):
            value = rng.choice(values)[rng.randrange(20) :]
            store.append(STREAM, "T", value)
            keep_last(store)
            store._log.forget_values()
            assert store.last(STREAM).data == value
    finally:
        is_done.set()
        for thread in threads:
            thread.join()
