"""Ten users of a PostgreSQL that is 5 ms away, from one process and from four."""

from __future__ import annotations

import multiprocessing
import sys
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from harness import Figures, Options, compare
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import START, MessagesState, StateGraph
from psycopg_pool import ConnectionPool
from scores import score

from eventstore_projections.langgraph import EventLogSaver

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from support.proxy import Proxy
from support.servers import NotInstalled, Postgres

USERS = 10
forks = multiprocessing.get_context("fork")


@contextmanager
def pooled(url: str) -> Iterator[Any]:
    with ConnectionPool(url, min_size=USERS, kwargs={"autocommit": True}) as pool:
        pool.wait()
        yield PostgresSaver(pool)


def serve(opener: Any, url: str, users: int, turns: int, ready: Any, results: Any) -> None:
    def converse(thread: str, turns: int) -> None:
        for _ in range(turns):
            graph.invoke({"messages": [("user", "A question? " * 20)]}, {"thread_id": thread})

    builder = StateGraph(MessagesState)
    builder.add_node("answer", lambda _: {"messages": [("ai", "An answer. " * 40)]})
    with opener(url) as saver, ThreadPoolExecutor(users) as pool:
        graph: Any = builder.add_edge(START, "answer").compile(checkpointer=saver)
        threads = [uuid.uuid4().hex for _ in range(users)]
        list(pool.map(partial(converse, turns=1), threads))  # which opens the connections
        ready.wait()
        started, cpu = time.perf_counter(), time.process_time()
        list(pool.map(partial(converse, turns=turns), threads))
        results.put((time.perf_counter() - started, time.process_time() - cpu))


def measure(opener: Any, url: str, processes: int, turns: int) -> Figures:
    ready, results = forks.Barrier(processes), forks.Queue()
    shares = [len(range(n, USERS, processes)) for n in range(processes)]
    each = [
        forks.Process(target=serve, args=(opener, url, n, turns, ready, results)) for n in shares
    ]
    for process in each:
        process.start()
    took, cpu = zip(*[results.get(timeout=300) for _ in each], strict=True)
    for process in each:
        process.join()
    return {"s": max(took), "s CPU": sum(cpu)}


def run(options: Options) -> None:
    try:
        with Postgres() as server, Proxy(server, delay_seconds=0.005) as proxy:
            url = proxy.route(server.url())
            with PostgresSaver.from_conn_string(url) as saver:
                saver.setup()
            _compare(url, options)
    except NotInstalled as missing:
        print(f"\nA distant server\n  not measured: it {missing}")


def _compare(url: str, options: Options) -> None:
    turns = options.size(10, 1)
    savers = {
        "EventLogSaver": EventLogSaver.from_conn_string,
        "PostgresSaver, with a pool": pooled,
        "EventLogSaver with keep_last=2": partial(EventLogSaver.from_conn_string, keep_last=2),
    }
    for processes in (1, 4)[: options.size(2, 1)]:
        title = f"{USERS} users at 5 ms, processes: {processes}"
        each = {name: partial(measure, it, url, processes, turns) for name, it in savers.items()}
        us, peer, _ = compare(f"{title}, turns each: {turns}", each, options.rounds).values()
        score(title, "PostgresSaver", peer["s"], us["s"])
