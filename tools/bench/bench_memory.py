"""Long-term memory beside InMemoryStore and SqliteStore: listings, and search by meaning."""

from __future__ import annotations

import sqlite3
import zlib
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path
from time import perf_counter, process_time
from typing import Any

import numpy as np
from harness import Figures, Options, compare, scratch
from langgraph.store.base import BaseStore, PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import SqliteStore

import eventstore
from eventstore_projections.langgraph import EventLogMemoryStore

_DIMS, _ITEMS_PER_BATCH = 384, 500
_CACHE_BYTES = 256 * 1024 * 1024


def run(options: Options) -> None:
    items = options.size(100_000, 200)
    for per_user in (items, 100, 1):
        _listings(options, items, per_user)
    _by_meaning(options, items)


def _fill(memory: BaseStore, items: int, per_user: int) -> None:
    for start in range(0, items, _ITEMS_PER_BATCH):
        memory.batch(
            PutOp(("users", str(n // per_user)), f"note {n}", {"text": f"fact number {n}"})
            for n in range(start, min(start + _ITEMS_PER_BATCH, items))
        )


def _timed(work: Callable[[], Any]) -> Figures:
    wall, cpu = perf_counter(), process_time()
    work()
    return {"ms": (perf_counter() - wall) * 1e3, "ms of CPU": (process_time() - cpu) * 1e3}


def _just_opened(path: Path, call: Callable[[BaseStore], Any], **options: Any) -> Figures:
    with eventstore.open(path, cache_bytes=_CACHE_BYTES) as store:
        return _timed(partial(call, EventLogMemoryStore(store, **options)))


def _connect(path: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(path, check_same_thread=False, isolation_level=None))


def _listings(options: Options, items: int, per_user: int) -> None:
    keys = map(str, count())
    calls: dict[str, Callable[[BaseStore], Any]] = {
        "search(limit=10)": lambda memory: memory.search(("users",), limit=10),
        "list_namespaces()": lambda memory: memory.list_namespaces(),
        "put": lambda memory: memory.put(("users", "0"), next(keys), {"text": "one more"}),
    }
    with (
        scratch() as folder,
        eventstore.open(folder / "store") as store,
        _connect(folder / "peer.db") as database,
    ):
        stores = {"eventstore": EventLogMemoryStore(store), "SqliteStore": SqliteStore(database)}
        for memory in stores.values():
            _fill(memory, items, per_user)
        for name, call in calls.items():
            contenders = {who: partial(_timed, partial(call, it)) for who, it in stores.items()}
            if name != "put":
                contenders["eventstore, just opened"] = partial(
                    _just_opened, folder / "store", call
                )
            compare(
                f"{name} in {items:,} items, {per_user:,} a namespace", contenders, options.rounds
            )


def _embed(texts: list[str]) -> list[Any]:
    """It takes next to no time, so that the stores are what is measured."""
    return [np.random.default_rng(zlib.crc32(t.encode())).normal(size=_DIMS) for t in texts]


def _by_meaning(options: Options, items: int) -> None:
    index: Any = {"dims": _DIMS, "embed": _embed, "fields": ["text"]}
    keys = map("new {}".format, count())

    def search(memory: BaseStore) -> None:
        (best, *_) = memory.search(("users",), query="fact number 77")
        assert best.key == "note 77"

    def after_a_put(memory: BaseStore) -> Figures:
        memory.put(("users", "0"), key := next(keys), {"text": key})
        return _timed(partial(search, memory))

    with scratch() as folder, eventstore.open(folder, cache_bytes=_CACHE_BYTES) as store:
        stores = {
            "eventstore": EventLogMemoryStore(store, index=index),
            "InMemoryStore": InMemoryStore(index=index),
        }
        for memory in stores.values():
            _fill(memory, items, 100)
            search(memory)
        title = f"A query among {items:,} vectors of {_DIMS}"
        contenders = {who: partial(after_a_put, memory) for who, memory in stores.items()}
        compare(f"{title}, warm, after a put", contenders, options.rounds)
        first = partial(_just_opened, folder, search, index=index)
        compare(f"{title}, just opened", {"eventstore": first}, 1)
