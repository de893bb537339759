"""EventLogSaver beside SqliteSaver, with and without DeltaChannel, at ``durability="sync"``."""

from __future__ import annotations

import random
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypedDict

import lmdb
from harness import (
    Figures,
    Options,
    Turns,
    agent_runs,
    compare,
    megabytes,
    prose,
    scratch,
    seconds,
    timed_in_turns,
)
from langchain_core.messages import AIMessage, HumanMessage, convert_to_messages
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph, add_messages
from scores import score

from eventstore_projections.langgraph import EventLogSaver

Opener = Callable[[Path], AbstractContextManager[Any]]
Work = Callable[[Any, type], Iterator[None]]


def add_batches(messages: Any, batches: Sequence[Any]) -> Any:
    return add_messages(messages, [message for batch in batches for message in batch])


class DeltaState(TypedDict):
    messages: Annotated[list[Any], DeltaChannel(add_batches)]


class CommitOnly(BaseCheckpointSaver[int]):
    """The least that a saver on LMDB can take: a step's worth of zeros, put in three tables."""

    @classmethod
    @contextmanager
    def opened(cls, folder: Path) -> Iterator[CommitOnly]:
        with lmdb.open(str(folder), map_size=1 << 30, max_dbs=3, lib_version=0) as env:
            yield cls(env)

    def __init__(self, env: lmdb.Environment) -> None:
        super().__init__()
        self._env, self._tables = env, [env.open_db(name) for name in (b"a", b"b", b"c")]

    def get_tuple(self, config: Any) -> None:
        return None

    def put_writes(self, *_: Any, **__: Any) -> None:
        pass

    def put(self, config: Any, checkpoint: Any, *_: Any) -> Any:
        thread, (log, pieces, rows) = config["configurable"]["thread_id"].encode(), self._tables
        with self._env.begin(write=True) as txn:
            txn.put(offset := txn.id().to_bytes(8), bytes(760), append=True, db=log)
            txn.put(thread + random.randbytes(20), bytes(450), db=pieces)
            txn.put(thread + offset, bytes(30), db=rows)
        return {"configurable": config["configurable"] | {"checkpoint_id": checkpoint["id"]}}


def ours(folder: Path) -> AbstractContextManager[Any]:
    return EventLogSaver.from_conn_string(folder / "store")


def sqlite(folder: Path) -> AbstractContextManager[Any]:
    return SqliteSaver.from_conn_string(str(folder / "checkpoints.db"))


def no_saver(folder: Path) -> AbstractContextManager[Any]:
    return nullcontext()


GRAPHS: dict[str, tuple[Opener, type]] = {
    "EventLogSaver": (ours, MessagesState),
    "SqliteSaver": (sqlite, MessagesState),
    "EventLogSaver with DeltaChannel": (ours, DeltaState),
    "SqliteSaver with DeltaChannel": (sqlite, DeltaState),
    "the graph alone": (no_saver, MessagesState),
}


def invoke(graph: Any, messages: list[Any], thread_id: str) -> Any:
    config = {"configurable": {"thread_id": thread_id}, "recursion_limit": 100_000}
    durability = "sync" if graph.checkpointer else None
    return graph.invoke({"messages": messages}, config, durability=durability)["messages"]


def replay_runs(runs: list[dict[str, Any]], saver: Any, state: type) -> Iterator[None]:
    """A thread for each run, and a step for each message."""
    script: list[Any] = []
    builder = StateGraph(state).add_node(
        "step", lambda s: {"messages": [script[len(s["messages"])]]}
    )
    builder.add_conditional_edges(
        "step", lambda s: END if len(s["messages"]) == len(script) else "step"
    )
    graph = builder.add_edge(START, "step").compile(checkpointer=saver)
    for run in runs:
        script[:] = convert_to_messages(
            m | {"content": m["content"] or ""} for m in run["messages"]
        )
        assert len(invoke(graph, [], str(run["id"]))) == len(script)
        yield


def chat(turns: list[tuple[str, str]], saver: Any, state: type) -> Iterator[None]:
    replies = (reply for _, reply in turns)
    builder = StateGraph(state).add_node(
        "reply", lambda _: {"messages": [AIMessage(next(replies))]}
    )
    graph = builder.add_edge(START, "reply").compile(checkpointer=saver)
    messages: list[Any] = []
    for number, (question, _) in enumerate(turns, 1):
        messages = invoke(graph, [*([] if saver else messages), HumanMessage(question)], "chat")
        if number % 50 == 0:
            yield
    assert len(messages) == 2 * len(turns)


def measure(work: Work, opener: Opener, state: type) -> Turns:
    with scratch() as folder:
        with opener(folder) as saver:
            took = yield from timed_in_turns(work(saver, state))
        figures = {**took, "MB": megabytes(folder)}
        if opener is ours:
            with ours(folder) as saver:
                saver.store.compact()
            figures["MB compacted"] = megabytes(folder)
        return figures


def put(saver: Any, config: Any, messages: list[Any], step: int) -> Any:
    versions = {"messages": step + 1}
    checkpoint = empty_checkpoint() | {
        "channel_values": {"messages": messages},
        "channel_versions": versions,
    }
    return saver.put(config, checkpoint, {"source": "loop", "step": step}, versions)


def thread(name: object) -> Any:
    return {"configurable": {"thread_id": str(name), "checkpoint_ns": ""}}


def median_ms(calls: list[Callable[[], object]]) -> float:
    return 1000 * statistics.median(map(seconds, calls))


def large_state(opener: Opener, times: int) -> Figures:
    """Each save is of 100 messages never seen before, and each load by a saver that has not."""
    rng = random.Random(3)
    states = [[AIMessage(prose(rng, 800), id=f"{n}-{m}") for m in range(100)] for n in range(times)]
    with scratch() as folder:
        with opener(folder) as saver:
            save = median_ms([partial(put, saver, thread(n), s, 0) for n, s in enumerate(states)])
        with opener(folder) as saver:
            load = median_ms([partial(saver.get_tuple, thread(n)) for n in range(times)])
    return {"ms to save": save, "ms to load": load}


def one_of_many(opener: Opener, threads: int) -> Figures:
    with scratch() as folder:
        with opener(folder) as saver:
            for n in range(threads):
                put(saver, thread(n), [HumanMessage(f"hello {n}", id=str(n))], 0)
        chosen = random.Random(4).sample(range(threads), min(threads, 200))
        with opener(folder) as saver:
            return {"ms": median_ms([partial(saver.get_tuple, thread(n)) for n in chosen])}


def pruning(checkpoints: int) -> Figures:
    with scratch() as folder, ours(folder) as saver:
        config = thread("long")
        for step in range(checkpoints + 1):
            config = put(saver, config, [HumanMessage(f"hello {step}")], step)
        took = seconds(lambda: saver.threads.prune(keep_last=1))
        assert len([*saver.list(thread("long"))]) == 1
        return {"ms": 1000 * took}


def chat_turns(count: int) -> list[tuple[str, str]]:
    rng = random.Random(2)
    return [(prose(rng, 200), prose(rng, 1000)) for _ in range(count)]


def run(options: Options) -> None:
    runs, turns = agent_runs(options), chat_turns(options.size(1000, 5))

    def graphs(title: str, work: Work, rounds: int, **more: tuple[Opener, type]) -> Any:
        each = {name: partial(measure, work, *how) for name, how in (GRAPHS | more).items()}
        return compare(f"LangGraph, {title}", each, rounds).values()

    title = f"{len(runs)} agent runs"
    floor = {"a saver that only commits": (CommitOnly.opened, MessagesState)}
    us, plain, *_ = graphs(title, partial(replay_runs, runs), options.rounds, **floor)
    score(f"{title}: bytes", "SqliteSaver", plain["MB"], us["MB"])
    score(f"{title}: bytes, compacted", "SqliteSaver", plain["MB"], us["MB compacted"])
    score(f"{title}: time", "SqliteSaver", plain["s"], us["s"])
    score(f"{title}: CPU time", "SqliteSaver", plain["s CPU"], us["s CPU"])

    title = f"A chat of {len(turns):,} turns"  # SqliteSaver takes a minute and gigabytes a round
    us, plain, _, delta, _ = graphs(title, partial(chat, turns), min(options.rounds, 3))
    score(f"{title}: bytes", "SqliteSaver", plain["MB"], us["MB"])
    score(f"{title}: time", "SqliteSaver", plain["s"], us["s"])
    score(f"{title}: time", "DeltaChannel", delta["s"], us["s"])

    savers = {"EventLogSaver": ours, "SqliteSaver": sqlite}
    times, threads = options.size(20, 2), options.size(10_000, 10)
    each = {name: partial(large_state, opener, times) for name, opener in savers.items()}
    compare("LangGraph, a state of 100 kB", each, options.rounds)
    each = {name: partial(one_of_many, opener, threads) for name, opener in savers.items()}
    compare(f"LangGraph, loading a small thread not read before, among {threads:,}", each, 1)
    count = options.size(1000, 10)
    each = {"EventLogSaver": partial(pruning, count)}
    compare(f"LangGraph, pruning {count:,} checkpoints", each, options.rounds)
