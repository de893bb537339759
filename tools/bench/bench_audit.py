"""Compaction, verification and backups: their speed, their memory, and what pruning leaves."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import lmdb
from harness import SMALL_VALUE, Figures, Options, agent_runs, compare, scratch, seconds

import eventstore
from eventstore import NewEvent

_PEAK_OF_HEAP = """
import os, sys, threading, time, eventstore
def heap_kb():  # without the mapped file, whose pages the kernel takes back when it needs them
    return next(int(line.split()[1]) for line in open("/proc/self/status") if "RssAnon" in line)
store = eventstore.open(sys.argv[1])
work = {
    "verify": store.verify,
    "compact": store.compact,
    "backup": lambda: store.backup(sys.argv[1] + "-backup"),
    "export": lambda: store.export(open(os.devnull, "wb")),
}[sys.argv[2]]
start = peak = heap_kb()
(worker := threading.Thread(target=lambda: os._exit(1) if not work() else None)).start()
while worker.is_alive():
    peak = max(peak, heap_kb())
    time.sleep(0.01)
print((peak - start) / 1000)
"""


def run(options: Options) -> None:
    with scratch() as folder:
        _compaction(options, folder)
        _verification(options, folder)
        _retention(options, folder)
        if sys.platform == "linux":
            _memory(options, folder)


def _add_runs(store: eventstore.Store, options: Options, size_bytes: int) -> None:
    """Agent runs, each saved whole after every message, until the store has this size."""
    runs = agent_runs(options)
    while store.size_bytes < size_bytes:
        for each in runs:
            stream, messages = f"$run/{store.head}", each["messages"]
            store.append_many(
                NewEvent(stream, "Saved", messages[: n + 1]) for n in range(len(messages))
            )


def _add_small(store: eventstore.Store, count: int) -> None:
    for start in range(0, count, 5000):
        numbers = range(start, min(start + 5000, count))
        store.append_many(NewEvent(f"$key/{n % 1000}", "Saved", SMALL_VALUE) for n in numbers)


def _compaction(options: Options, folder: Path) -> None:
    with eventstore.open(folder / "runs") as store:
        _add_runs(store, options, options.size(100_000_000, 100_000))
    work = folder / "work"

    def per_100_mb(operation: Callable[[], Figures]) -> Figures:
        shutil.rmtree(work, ignore_errors=True)
        shutil.copytree(folder / "runs", work / "store")
        os.sync()
        size_bytes = next(work.rglob("data.mdb")).stat().st_size
        return {unit: figure * 1e8 / size_bytes for unit, figure in operation().items()}

    def ours(method: str, *arguments: Path) -> Figures:
        with eventstore.open(work / "store") as store:
            return {"s": seconds(partial(getattr(store, method), *arguments))}

    def page_copy() -> Figures:
        generation = next(work.rglob("data.mdb")).parent
        with (
            lmdb.open(str(generation), readonly=True) as source,
            (work / "copy").open("wb") as file,
        ):
            took = seconds(lambda: source.copyfd(file.fileno(), compact=True))
            return {"s": took + seconds(lambda: os.fsync(file.fileno()))}

    contenders = {
        "eventstore compact": partial(ours, "compact"),
        "eventstore backup, verified": partial(ours, "backup", work / "backup"),
        "eventstore verify": partial(ours, "verify"),
        "LMDB's page copy (no sweep)": page_copy,
    }
    each = {name: partial(per_100_mb, operation) for name, operation in contenders.items()}
    compare("Per 100 MB of agent runs", each, options.rounds)


def _verification(options: Options, folder: Path) -> None:
    count = options.size(100_000, 500)
    with eventstore.open(folder / "small") as store:
        _add_small(store, count)

        def rate(work: Callable[[], object]) -> Figures:
            return {"events/s": count / seconds(work)}

        contenders = {
            "eventstore verify": partial(
                rate, lambda: store.verify() or sys.exit("It is damaged.")
            ),
            "eventstore read, for scale": partial(rate, lambda: sum(1 for _ in store.read())),
        }
        compare(f"{count:,} small events", contenders, options.rounds)


def _retention(options: Options, folder: Path) -> None:
    """A thousand keys are saved again and again, and only the last version of each is kept."""
    steps = options.size(50, 2)

    def growth(*, prune: bool) -> Figures:
        with eventstore.open(folder / f"steady-{prune}") as store:
            sizes = []
            for _ in range(2):
                for _ in range(steps):
                    older = [event.offset for event in store.latest("$key/", data=False)]
                    _add_small(store, 1000)
                    store.prune(lambda _, older=older: older if prune else [])
                sizes.append(store.compact().after_bytes)
        return {"bytes/event": (sizes[1] - sizes[0]) / (1000 * steps)}

    contenders = {"pruned": partial(growth, prune=True), "kept": partial(growth, prune=False)}
    compare("Growth of the compacted store under a steady load", contenders, 1)


def _memory(options: Options, folder: Path) -> None:
    def peaks(count: int, size_bytes: int) -> Figures:
        path = folder / f"memory-{count}"
        with eventstore.open(path) as store:
            _add_runs(store, options, size_bytes)
            _add_small(store, count)
        command = [sys.executable, "-c", _PEAK_OF_HEAP, str(path)]
        names = ("verify", "compact", "backup", "export")
        return {f"MB {name}": float(subprocess.check_output([*command, name])) for name in names}

    count, size_bytes = options.size(50_000, 100), options.size(10_000_000, 50_000)
    contenders = {
        f"{count * times:,} events, {size_bytes * times / 1e6:g} MB of runs": partial(
            peaks, count * times, size_bytes * times
        )
        for times in (1, 10)
    }
    compare("Peak growth of the heap", contenders, 1)
