"""A cache hit beside diskcache's, and a claim from a queue with a long past and with none."""

from __future__ import annotations

from functools import partial
from itertools import count
from time import perf_counter, process_time
from typing import Any

import diskcache
from harness import SMALL_VALUE, Figures, Options, compare, scratch, seconds

import eventstore
from eventstore_projections import Cache, WorkQueue

_JOBS_PER_COMMIT = 16


def run(options: Options) -> None:
    _cache_hits(options)
    _claims(options)


def _cache_hits(options: Options) -> None:
    entries = options.size(1000, 10)
    shapes: dict[str, list[Any]] = {
        "text": [f"where is handler {n} defined" for n in range(entries)],
        "dict": [{"text": f"handler {n}", "limit": 10} for n in range(entries)],
    }
    for shape, queries in shapes.items():
        with (
            scratch() as folder,
            eventstore.open(folder / "store") as store,
            diskcache.Cache(folder / "peer") as peer,
        ):
            cache = Cache(store, ttls={"search": 3600})
            for query in queries:
                cache.set("search", query, SMALL_VALUE)
                peer.set(query, SMALL_VALUE, expire=3600)
            contenders = {
                "eventstore": partial(_hits, partial(cache.get, "search"), queries),
                "diskcache": partial(_hits, peer.get, queries),
            }
            compare(
                f"A cache hit among {entries:,}, by a {shape} query", contenders, options.rounds
            )


def _hits(get: Any, queries: list[Any]) -> Figures:
    def get_all() -> None:
        for query in queries:
            assert get(query) is not None

    return {"µs": seconds(get_all, times=5) / len(queries) * 1e6}


def _claims(options: Options) -> None:
    finished, claims = options.size(100_000, 64), options.size(200, 5)
    keys = map("job:{}".format, count())

    def measure(queue: WorkQueue) -> Figures:
        wall = cpu = 0.0
        for _ in range(claims):
            queue.submit(next(keys), SMALL_VALUE)
            wall, cpu = wall - perf_counter(), cpu - process_time()
            job = queue.claim()
            wall, cpu = wall + perf_counter(), cpu + process_time()
            job.complete()
        return {"µs": wall / claims * 1e6, "µs of CPU": cpu / claims * 1e6}

    def on_empty() -> Figures:
        with scratch() as folder, eventstore.open(folder) as store:
            return measure(WorkQueue(store, "ci"))

    def finish_some() -> None:
        for _ in range(_JOBS_PER_COMMIT):
            old.submit(next(keys), SMALL_VALUE)
            old.claim().complete()

    with scratch() as folder, eventstore.open(folder) as store:
        old = WorkQueue(store, "ci")
        for _ in range(finished // _JOBS_PER_COMMIT):
            store.atomically(finish_some)
            old.claim(timeout=0)  # snapshots are saved only outside a transaction
        contenders = {"empty": on_empty, f"{finished:,} finished jobs": partial(measure, old)}
        compare("A claim, on disk when it returns", contenders, options.rounds)
        compare("A worker with nothing to do", {"eventstore": partial(_idle, old, options)}, 1)


def _idle(queue: WorkQueue, options: Options) -> Figures:
    started = process_time()
    waited = seconds(lambda: queue.claim(timeout=0.05 if options.quick else 3))
    return {"% of a core": (process_time() - started) / waited * 100}
