"""Single calls in a store that has aged, each beside the same call in a young one."""

from __future__ import annotations

import os
import random
import statistics
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Annotated, Any

from bench_langgraph import put, thread
from harness import Figures, Options, compare, scratch, seconds
from langchain_core.messages import HumanMessage

import eventstore
from eventstore import NewEvent, Projection, Store
from eventstore_projections import Accumulator, Keys, StateManager, WorkQueue
from eventstore_projections.langgraph import EventLogSaver


def median_ms(work: Callable[[], object], times: int = 20) -> float:
    return 1000 * statistics.median(seconds(work) for _ in range(times))


def stepper(saver: Any, name: object, messages: Callable[[], Any] = list) -> Callable[[], None]:
    config, steps = [thread(name)], iter(range(1 << 62))

    def step() -> None:
        config[0] = put(saver, config[0], messages(), next(steps))

    return step


class Entries(Projection[dict[int, int]]):
    name, streams = "entries", ("entries",)

    def initial(self) -> dict[int, int]:
        return {}

    def apply(self, state: dict[int, int], event: eventstore.Event) -> dict[int, int]:
        state[event.data] = event.offset
        return state


def checkpoint_with_a_fold(store: Store, count: int) -> Figures:
    store.append_many(NewEvent("entries", "T", n) for n in range(count))
    store.register(Entries())
    checkpointing, waits = threading.Thread(target=store.checkpoint), []
    checkpointing.start()
    while checkpointing.is_alive() or not waits:
        waits.append(seconds(partial(store.append, "other", "T")))
    unchanged = 1000 * seconds(store.checkpoint)
    return {"ms, another thread's longest append": 1000 * max(waits), "ms if unchanged": unchanged}


@dataclass
class Tally:
    total: Annotated[int, add] = 0


def finished_accumulators(store: Store, count: int) -> Figures:
    def finish(number: int) -> None:
        (tally := Accumulator(store, f"tally-{number}", Tally)).update(total=1)
        store.snapshot(tally._fold)

    store.atomically(lambda: [finish(n) for n in range(count)])
    keys, step = Keys(store), stepper(EventLogSaver(store, keep_last=2), "t")
    erase = median_ms(lambda: (keys.save("k", 1), keys.erase("k")))
    return {"ms a keep_last put": median_ms(step), "ms a save and an erase": erase}


def idle_threads(store: Store, count: int) -> Figures:
    plain = EventLogSaver(store)
    store.atomically(lambda: [put(plain, thread(n), [], 0) for n in range(count)])
    time.sleep(0.06)
    get = partial(EventLogSaver(store, ttl=0.05).get_tuple, thread("new"))
    return {"ms the first get_tuple": 1000 * seconds(get), "ms the next": median_ms(get)}


def screenshots(store: Store, count: int) -> Figures:
    saver, state = EventLogSaver(store, keep_last=2), StateManager(store)
    step = stepper(saver, "t", lambda: [HumanMessage(os.urandom(250_000).hex())])
    for _ in range(count):
        step()
        state.save_state("screen", os.urandom(500_000), ttl=0.001)
    return {"MB": store.size_bytes / 1e6}


def near_the_key_limit(store: Store, count: int) -> Figures:
    keys = Keys(store)
    store.atomically(lambda: [keys.save(f"k{n}", n) for n in range(count)])
    state = StateManager({"memory_limits": {"max_state_keys": count + 22}}, store=store)
    names = (f"new {n}" for n in range(22))

    def save() -> None:
        state.save_state(next(names), 1)

    return {"ms the first": 1000 * seconds(save), "ms a later one": median_ms(save)}


def active_threads(store: Store, events: int) -> Figures:
    saver, rng = EventLogSaver(store), random.Random(0)
    steps = [stepper(saver, n) for n in range(min(110, events))]
    store.atomically(lambda: [step() for step in steps for _ in range(events)])

    def cpu_ms(before: Callable[[], object]) -> float:
        total = 0.0
        for n in rng.choices(range(len(steps)), k=min(200, 10 * events)):
            before()
            started = time.process_time()
            saver.get_tuple(thread(n))
            steps[n]()
            total += time.process_time() - started
        return 1000 * total / min(200, 10 * events)

    for n in range(len(steps)):
        saver.get_tuple(thread(n))
    after_erase = cpu_ms(lambda: (store.append("other", "T"), store.erase("other")))
    return {"ms CPU a get and a put": cpu_ms(bool), "after an erase": after_erase}


def backlog(store: Store, count: int) -> Figures:
    queue = WorkQueue(store, "q")
    store.atomically(lambda: [queue.submit(f"job {n}") for n in range(count)])
    store.atomically(lambda: [queue.submit("job 0") for _ in range(count // 10)])
    queue.claim(lease=3600)
    running = median_ms(lambda: list(queue.jobs("running")))
    return {"ms to join": median_ms(partial(queue.submit, "job 0")), "ms for the running": running}


CASES: list[tuple[str, Callable[[Store, int], Figures], int, int]] = [
    ("A checkpoint, with a fold of so many entries", checkpoint_with_a_fold, 100, 100_000),
    ("Finished Accumulators", finished_accumulators, 0, 10_000),
    ("The saver's ttl, with idle threads", idle_threads, 1, 5000),
    ("Turns of 1 MB, with keep_last and a short-term key", screenshots, 50, 500),
    ("A new key near max_state_keys", near_the_key_limit, 100, 100_000),
    ("110 active threads, of so many events", active_threads, 10, 1000),
    ("A backlog, with a tenth as many joins of one job", backlog, 10, 50_000),
]


def measure(case: Callable[[Store, int], Figures], count: int) -> Figures:
    with scratch() as folder, eventstore.open(folder) as store:
        return case(store, count)


def run(options: Options) -> None:
    for title, case, young, old in CASES:
        counts = [2] if options.quick else [young, old]
        compare(title, {f"{count:,}": partial(measure, case, count) for count in counts}, 1)
