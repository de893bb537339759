"""Appending, replaying, keys and the command, for 200-byte values."""

from __future__ import annotations

import json
import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from itertools import count, cycle

import lmdb
from harness import (
    SMALL_VALUE,
    Figures,
    Options,
    Turns,
    agent_runs,
    calls_in_turns,
    compare,
    megabytes,
    scratch,
    seconds,
)
from scores import score

import eventstore
from eventstore_projections import StateManager

_IMPORTS = "import lmdb, msgspec, click"


def run(options: Options) -> None:
    single, rounds = options.size(2000, 20), options.rounds
    writers = {
        "a bare LMDB commit": lambda: _bare_commits(single),
        "append": lambda: _appends(single),
        "save_state": lambda: _saves(single),
    }
    bare, append, save = compare("One durable write at a time", writers, rounds).values()
    score("One durable append", "a bare LMDB commit", bare["µs"], append["µs"])
    score("One durable save_state", "a bare LMDB commit", bare["µs"], save["µs"])

    loads = options.size(20_000, 50)
    for keys in (1000, options.size(10_000, 2000)):
        readers = {
            "a SQLite select with json.loads": partial(_selects, loads, keys),
            "load_state": partial(_loads, loads, keys),
        }
        select, load = compare(f"Reading each of {keys:,} keys in turn", readers, rounds).values()
        work = f"load_state, {keys:,} keys"
        score(work, "a SQLite select with json.loads", select["µs"], load["µs"])

    programs = {
        "import lmdb, msgspec, click": partial(_process, ["-c", _IMPORTS]),
        "eventstore get": _get,
    }
    imports, get = compare("As a process", programs, options.size(6 * rounds, 1)).values()
    score("eventstore get", "importing lmdb, msgspec and click", imports["ms"], get["ms"])

    compare(
        "Agent runs, the list saved after each message", {"eventstore": lambda: _runs(options)}, 1
    )


def _bare_commits(times: int) -> Turns:
    with scratch() as folder, lmdb.open(str(folder), map_size=1 << 30, lib_version=0) as env:
        keys, value = count(), bytes(200)

        def commit() -> None:
            with env.begin(write=True) as txn:
                txn.put(next(keys).to_bytes(8), value, append=True)

        return (yield from calls_in_turns(commit, times, 50))


def _appends(times: int) -> Turns:
    with scratch() as folder, eventstore.open(folder) as store:
        return (yield from calls_in_turns(partial(store.append, "s", "T", SMALL_VALUE), times, 50))


def _keys(number: int = 1000) -> Iterator[str]:
    return cycle(f"key-{n}" for n in range(number))


def _saves(times: int) -> Turns:
    with scratch() as folder, StateManager({"data_dir": folder}) as state:
        keys = _keys()

        def save() -> None:
            state.save_state(next(keys), SMALL_VALUE)

        return (yield from calls_in_turns(save, times, 50))


def _loads(times: int, number: int) -> Turns:
    with scratch() as folder, StateManager({"data_dir": folder}) as state:
        keys = _keys(number)
        state.atomically(lambda: [state.save_state(next(keys), SMALL_VALUE) for _ in range(number)])
        return (yield from calls_in_turns(lambda: state.load_state(next(keys)), times, 1000))


def _selects(times: int, number: int) -> Turns:
    with scratch() as folder:
        db, keys = sqlite3.connect(folder / "db"), _keys(number)
        db.execute("pragma journal_mode = wal")
        with db:
            db.execute("create table state (key text primary key, value text)")
            rows = [(next(keys), json.dumps(SMALL_VALUE)) for _ in range(number)]
            db.executemany("insert into state values (?, ?)", rows)

        def select() -> object:
            row = db.execute("select value from state where key = ?", (next(keys),)).fetchone()
            return json.loads(row[0])

        figures = yield from calls_in_turns(select, times, 1000)
        db.close()
        return figures


def _runs(options: Options) -> Figures:
    runs = agent_runs(options)
    with scratch() as folder, StateManager({"data_dir": folder}) as state:

        def save_all() -> None:
            for run in runs:
                for step in range(1, len(run["messages"]) + 1):
                    state.save_state("messages", run["messages"][:step])

        return {"s": seconds(save_all), "MB": megabytes(folder)}


def _process(arguments: list[str]) -> Figures:
    def start() -> None:
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)

    return {"ms": seconds(start) * 1e3}


def _get() -> Figures:
    with scratch() as folder:
        with StateManager({"data_dir": folder}) as state:
            state.save_state("k", SMALL_VALUE)
        return _process(["-m", "eventstore_tools", "--store", str(folder), "get", "k"])
