"""Many conversations, and many waiters, on one event loop."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

from harness import Figures, Options, compare, scratch
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from scores import score

import eventstore
from eventstore_projections import WorkQueue
from eventstore_projections.langgraph import EventLogSaver


@asynccontextmanager
async def ours(folder: Path, keep_last: int | None = None) -> AsyncIterator[Any]:
    with eventstore.open(folder / "store") as store:
        yield EventLogSaver(store, keep_last=keep_last)


def sqlite(folder: Path) -> Any:
    return AsyncSqliteSaver.from_conn_string(str(folder / "checkpoints.db"))


class Observer:
    """How long the loop went without a turn, and how many threads there were."""

    def __init__(self) -> None:
        self.stall, self.threads = 0.0, 0
        self.task = asyncio.create_task(self._observe())

    async def _observe(self) -> None:
        while True:
            before = time.perf_counter()
            await asyncio.sleep(0.005)
            self.stall = max(self.stall, time.perf_counter() - before - 0.005)
            self.threads = max(self.threads, threading.active_count())


async def node(state: Any) -> Any:
    await asyncio.sleep(0.05)
    return {"messages": [AIMessage("An answer of some length. " * 10)]}


async def conversations(opener: Callable[[Path], Any], count: int) -> Figures:
    builder = StateGraph(MessagesState).add_sequence([(name, node) for name in "abc"])
    turns: list[float] = []

    async def converse(number: int) -> None:
        for _ in range(2):
            started = time.perf_counter()
            config: Any = {"configurable": {"thread_id": str(number)}}
            await graph.ainvoke({"messages": [HumanMessage("A question")]}, config)
            turns.append(time.perf_counter() - started)

    with scratch() as folder:
        async with opener(folder) as saver:
            graph = builder.add_edge(START, "a").compile(checkpointer=saver)
            observer, started, cpu = Observer(), time.perf_counter(), time.process_time()
            await asyncio.gather(*map(converse, range(count)))
            figures = {"s": time.perf_counter() - started, "s CPU": time.process_time() - cpu}
            observer.task.cancel()
            figures["s p99"] = sorted(turns)[int(0.99 * (len(turns) - 1))]
            figures |= {"ms stall": 1000 * observer.stall, "threads": observer.threads}
            if isinstance(saver, EventLogSaver):
                figures["commits"] = saver.store.metrics().commits
    return figures


async def waiters(kind: str, count: int) -> Figures:
    """Each has a stream of its own, or a ticket for one of 100 jobs. One commit serves all."""
    with scratch() as folder, eventstore.open(folder) as store:
        queue, names = WorkQueue(store, "q"), [f"waiter-{n}" for n in range(count)]
        if kind == "tickets":
            tickets = store.atomically(lambda: [queue.submit(name[-2:]) for name in names])
            jobs = [queue.claim(lease=3600) for _ in {ticket.id for ticket in tickets}]
            waits = [ticket.aio.result() for ticket in tickets]
            serve = partial(store.atomically, lambda: [job and job.complete() for job in jobs])
        else:
            waits = [anext(aiter(store.aio.subscribe(name))) for name in names]
            serve = partial(store.append_many, [eventstore.NewEvent(name, "T") for name in names])
        everyone = asyncio.gather(*waits)
        while await busy_share(0.5) > 0.1:
            pass
        idle = await busy_share(3 if count > 100 else 0.1)
        serve()
        started = time.perf_counter()
        await everyone
        return {"% of a core idle": 100 * idle, "s to serve all": time.perf_counter() - started}


async def busy_share(seconds: float) -> float:
    cpu = time.process_time()
    await asyncio.sleep(seconds)
    return (time.process_time() - cpu) / seconds


def on_a_loop(work: Callable[..., Any], *arguments: Any) -> Callable[[], Figures]:
    def measure() -> Figures:
        while any(thread.name.startswith("eventstore") for thread in threading.enumerate()):
            time.sleep(0.1)  # those of the last measurement
        return asyncio.run(work(*arguments))

    return measure


def run(options: Options) -> None:
    count = options.size(200, 3)
    savers = {
        "EventLogSaver": ours,
        "AsyncSqliteSaver": sqlite,
        "InMemorySaver": lambda _: InMemorySaver(),
        "EventLogSaver with keep_last=2": partial(ours, keep_last=2),
    }
    each = {name: on_a_loop(conversations, opener, count) for name, opener in savers.items()}
    us, peer, *_ = compare(f"{count} conversations at once", each, options.rounds).values()
    score(f"{count} conversations at once: time", "AsyncSqliteSaver", peer["s"], us["s"])

    count = options.size(10_000, 5)
    each = {kind: on_a_loop(waiters, kind, count) for kind in ("subscriptions", "tickets")}
    compare(f"{count:,} tasks that wait", each, min(options.rounds, 3))
