"""The log on PostgreSQL and MongoDB, beside PostgresSaver and plain inserts, over loopback."""

from __future__ import annotations

import json
import sys
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from bench_langgraph import replay_runs
from harness import SMALL_VALUE, Figures, Options, Turns, agent_runs, compare, in_turns, seconds
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import MessagesState

import eventstore
from eventstore_projections.langgraph import EventLogSaver

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from support.servers import Mongo, NotInstalled, Postgres


def run(options: Options) -> None:
    with ExitStack() as stack:
        try:
            postgres, mongo = stack.enter_context(Postgres()), stack.enter_context(Mongo())
        except NotInstalled as missing:
            print(f"\nServers\n  not measured: it {missing}")
            return
        runs = agent_runs(options)
        savers = {
            "PostgresSaver": partial(_replay, runs, postgres, PostgresSaver),
            "EventLogSaver on PostgreSQL": partial(_replay, runs, postgres, EventLogSaver),
            "EventLogSaver on MongoDB": partial(_replay, runs, mongo, EventLogSaver),
        }
        compare(f"LangGraph on a server, {len(runs)} agent runs", savers, options.rounds)
        for threads, each in [(1, options.size(500, 4)), (16, options.size(300, 2))]:
            writers = {
                "plain INSERTs, in no order": partial(_insert, postgres, threads, each),
                "eventstore on PostgreSQL": partial(_append, postgres, threads, each),
                "eventstore on MongoDB": partial(_append, mongo, threads, each),
            }
            compare(f"Durable appends to one log, threads: {threads}", writers, options.rounds)


def _replay(runs: list[dict[str, Any]], server: Any, saver_type: Any) -> Turns:
    """In a database of its own, whose tables and indexes are then weighed."""
    name = f"d{uuid.uuid4().hex}"
    url = server.url(database=name)
    if isinstance(server, Mongo):
        url += "?authSource=admin"
    else:
        with server.connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
    with saver_type.from_conn_string(url) as saver:
        if saver_type is PostgresSaver:
            saver.setup()
        took = yield from in_turns(replay_runs(runs, saver, MessagesState))
    return {"s": took, "MB": _size_bytes(server, name) / 1e6}


def _size_bytes(server: Any, database: str) -> float:
    if isinstance(server, Mongo):
        with server.connect() as client:
            client.admin.command("fsync")
            return float(client[database].command("dbStats")["totalSize"])
    with server.connect(database) as connection:
        query = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
        return float(connection.execute(query).fetchone()[0])


def _rate(write: Callable[[int], object], threads: int, each: int) -> Figures:
    def repeat(thread: int) -> None:
        for _ in range(each):
            write(thread)

    with ThreadPoolExecutor(threads) as pool:
        took = seconds(lambda: list(pool.map(repeat, range(threads))))
    return {"appends/s": threads * each / took}


def _append(server: Any, threads: int, each: int) -> Figures:
    with eventstore.open(server.location()) as store:
        return _rate(lambda thread: store.append(f"s{thread}", "T", SMALL_VALUE), threads, each)


def _insert(server: Any, threads: int, each: int) -> Figures:
    """With offsets from a sequence, which a subscriber could not follow safely."""
    insert = "INSERT INTO plain (data) VALUES (%s)"
    with ExitStack() as stack:
        own = [stack.enter_context(server.connect()) for _ in range(threads)]
        own[0].execute("CREATE TABLE IF NOT EXISTS plain (id bigserial PRIMARY KEY, data text)")
        return _rate(lambda n: own[n].execute(insert, [json.dumps(SMALL_VALUE)]), threads, each)
