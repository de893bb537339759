"""The same work on LMDB, on SQLite and on SQLite with a key."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from harness import (
    SMALL_VALUE,
    Options,
    Turns,
    agent_runs,
    calls_in_turns,
    compare,
    in_turns,
    scratch,
    seconds,
)

import eventstore
from eventstore import NewEvent, Store
from eventstore_projections import Keys

_KEY = os.urandom(32).hex()
_PLACES = {
    "LMDB": ("", False),
    "SQLite": ("sqlite:///", False),
    "SQLite, encrypted": ("sqlite:///", _KEY),
}


def run(options: Options) -> None:
    works = {
        "One durable append": _append,
        "Appends from 16 threads": _threads,
        "Appends in batches of 1,000": _batches,
        "Replay": _replay,
        "Loading a key, of 10,000 in turn": _load,
        "The agent runs, the whole list saved after each message": _lists,
    }
    for title, work in works.items():
        contenders = {name: partial(_on, *place, work, options) for name, place in _PLACES.items()}
        compare(title, contenders, options.rounds)
    openers = {name: partial(_open, *place, options) for name, place in _PLACES.items()}
    openers["SQLite, with a passphrase"] = partial(_open, "sqlite:///", "a passphrase", options)
    compare("Opening, one read and closing", openers, options.rounds)


def _on(scheme: str, key: str, work: Callable[[Store, Options], Turns], options: Options) -> Turns:
    with scratch() as folder, eventstore.open(f"{scheme}{folder}/store", key=key) as store:
        return (yield from work(store, options))


def _append(store: Store, options: Options) -> Turns:
    append = partial(store.append, "s", "T", SMALL_VALUE)
    return calls_in_turns(append, options.size(1000, 2), options.size(100, 2))


def _threads(store: Store, options: Options) -> Turns:
    def write(number: int) -> None:
        seconds(partial(store.append, f"s{number}", "T", SMALL_VALUE), each)

    each = options.size(40, 1)
    with ThreadPoolExecutor(16) as pool:
        took = yield from in_turns(list(pool.map(write, range(16))) for _ in range(4))
    return {"a second": 4 * 16 * each / took}


def _batch(store: Store, options: Options) -> None:
    store.append_many([NewEvent("s", "T", SMALL_VALUE) for _ in range(options.size(1000, 2))])


def _batches(store: Store, options: Options) -> Turns:
    took = yield from in_turns(_batch(store, options) for _ in range(10))
    return {"a second": store.head / took, "bytes each": store.size_bytes / store.head}


def _replay(store: Store, options: Options) -> Turns:
    seconds(partial(_batch, store, options), 20)
    took = yield from in_turns(sum(1 for _ in store.read()) for _ in range(3))
    return {"a second": 3 * store.head / took}


def _load(store: Store, options: Options) -> Turns:
    keys, names = Keys(store), [f"k{n}" for n in range(options.size(10_000, 2))]
    store.atomically(lambda: [keys.save(name, SMALL_VALUE) for name in names])
    took = yield from in_turns([*map(keys.load, names)] for _ in range(2))
    return {"µs": 1e6 * took / (2 * len(names))}


def _lists(store: Store, options: Options) -> Turns:
    def save(run: dict) -> None:
        for count in range(1, len(run["messages"]) + 1):
            store.append(run["id"], "T", run["messages"][:count])

    took = yield from in_turns(map(save, agent_runs(options)))
    started = time.perf_counter()
    done = store.compact()
    return {
        "s": took,
        "MB": done.before_bytes / 1e6,
        "MB compacted": done.after_bytes / 1e6,
        "ms to compact": 1e3 * (time.perf_counter() - started),
    }


def _open(scheme: str, key: str, options: Options) -> Turns:
    def look() -> None:
        with eventstore.open(location, key=key) as store:
            store.last("s")

    with scratch() as folder:
        location = f"{scheme}{folder}/store"
        look()
        return (yield from calls_in_turns(look, options.size(3, 1), 1))
