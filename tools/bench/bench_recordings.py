"""A recorded call beside a step of DBOS on SQLite; a replay; and the space that agent runs take."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from time import perf_counter, process_time
from typing import Any

from dbos import DBOS
from harness import SMALL_VALUE, Figures, Options, agent_runs, compare, megabytes, prose, scratch
from scores import score
from sqlalchemy import create_engine, event

import eventstore
from eventstore_projections import Recordings, recorded

Chat = list[dict[str, Any]]
Ask = Callable[[Any, Any], Any]


def _answer(given: Any, answer: Any) -> Any:
    return answer


ours = recorded(omit="answer")(_answer)
theirs = DBOS.step()(_answer)
_ids = map(str, count())


def _small_calls(calls: int, ask: Ask) -> int:
    for number in range(calls):
        ask(SMALL_VALUE | {"count": number}, SMALL_VALUE)
    return calls


def _chat(chat: Chat, step: int, ask: Ask) -> int:
    """Each call is given the whole list so far."""
    said: Chat = []
    for start in range(0, len(chat), step):
        said += chat[start : start + step - 1]
        said.append(ask(said, chat[start + step - 1]))
    return len(chat) // step


_programs: dict[str, Callable[[Ask], int]] = {}


@DBOS.workflow()
def _workflow(name: str) -> int:
    return _programs[name](theirs)  # by name, or DBOS would store the whole chat as an input


def _with_dbos(program: Callable[[Ask], int]) -> int:
    _programs[name := next(_ids)] = program
    return _workflow(name)


def _with_us(recordings: Recordings, program: Callable[[Ask], int], id: str = "") -> int:
    with recordings.record(id or next(_ids)):
        return program(ours)


@contextmanager
def _dbos() -> Iterator[None]:
    with scratch() as folder:
        engine = create_engine(url := f"sqlite:///{folder}/dbos.db")
        event.listen(engine, "connect", lambda it, _: it.execute("PRAGMA synchronous = FULL"))
        config = {"name": "bench", "system_database_url": url, "log_level": "ERROR"}
        DBOS(config=config | {"system_database_engine": engine, "run_admin_server": False})
        DBOS.launch()
        try:
            yield
        finally:
            DBOS.destroy()


def _per_call(engine: Callable[[Any], int], programs: list[Callable[[Ask], int]]) -> Any:
    wall = cpu = calls = 0.0
    for program in programs:
        wall, cpu = wall - perf_counter(), cpu - process_time()
        calls += engine(program)
        wall, cpu = wall + perf_counter(), cpu + process_time()
        yield
    return {"µs": wall / calls * 1e6, "µs of CPU": cpu / calls * 1e6}


def run(options: Options) -> None:
    runs = [partial(_chat, run["messages"], 1) for run in agent_runs(options)]
    works = {
        "A recorded call of 200 bytes": [partial(_small_calls, options.size(200, 5))] * 3,
        "A recorded call of the agent runs": runs,
    }
    with _dbos(), scratch() as folder, eventstore.open(folder) as store:
        engines = {"eventstore": partial(_with_us, Recordings(store)), "DBOS": _with_dbos}
        for work, programs in works.items():
            contenders = {name: partial(_per_call, it, programs) for name, it in engines.items()}
            seen = compare(work, contenders, options.rounds)
            score(work, "DBOS on SQLite", seen["DBOS"]["µs"], seen["eventstore"]["µs"])
    compare("The agent runs, with every input", {"eventstore": partial(_space, runs)}, 1)
    _replay(options)


def _space(runs: list[Callable[[Ask], int]]) -> Figures:
    with scratch() as folder, eventstore.open(folder) as store:
        for program in runs:
            _with_us(Recordings(store), program)
        whole = sum(event.size_bytes for event in store.read(data=False))
        return {"MB": megabytes(folder), "MB if each were stored whole": whole / 1e6}


def _replay(options: Options) -> None:
    rng, calls = random.Random(1), options.size(1000, 10)
    turn = [("user", 200), ("assistant", 1000)]
    chat = [{"role": role, "content": prose(rng, size)} for role, size in turn * calls]
    program = partial(_chat, chat, 2)

    def replay() -> Figures:
        wall, cpu = perf_counter(), process_time()
        with eventstore.open(folder, readonly=True) as store, Recordings(store).replay("chat"):
            program(ours)
        return {"s": perf_counter() - wall, "s of CPU": process_time() - cpu}

    with scratch() as folder:
        with eventstore.open(folder) as store:
            _with_us(Recordings(store), program, "chat")
        compare(f"Replaying a chat of {calls:,} turns", {"eventstore": replay}, options.rounds)
