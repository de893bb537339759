"""Ourselves, on a small log and on one a hundred times as long."""

from __future__ import annotations

import tracemalloc
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

from harness import SMALL_VALUE, Figures, Options, compare, scratch, seconds

import eventstore
from eventstore_projections import StateManager
from eventstore_projections._keys.events import to_save

_KEYS = 1000


def run(options: Options) -> None:
    sizes = [1000, 2000] if options.quick else [100_000, 1_000_000, 10_000_000]
    with scratch() as folder:
        stores = {f"{size:,} events": _fill(folder / str(size), size) for size in sizes}
        for title, work in _WORK.items():
            contenders = {name: partial(_measure, work, path) for name, path in stores.items()}
            compare(title, contenders, options.rounds)


def _fill(path: Path, size: int) -> Path:
    with eventstore.open(path) as store:
        saves = [to_save(store, f"key-{n}", SMALL_VALUE) for n in range(_KEYS)]
        while (left := size - store.head) > 0:
            store.append_many(saves * min(20, left // _KEYS))
    return path


def _measure(work: Callable[[Path], float], path: Path) -> Figures:
    elapsed = work(path)
    tracemalloc.start()
    work(path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {"µs": elapsed * 1e6, "kB of heap": peak_bytes / 1e3}


def _state(path: Path) -> StateManager:
    return StateManager({"data_dir": path, "checkpoint_interval": 0})


def _opening(path: Path) -> float:
    def open_and_read() -> None:
        with _state(path) as state:
            state.load_state("key-1")

    return seconds(open_and_read, 20)


def _loading(path: Path, in_the_past: bool) -> float:
    with _state(path) as state:
        at, numbers = state.store.head // 2 if in_the_past else None, count()
        return seconds(lambda: state.load_state(f"key-{next(numbers)}", at=at), _KEYS)


def _checkpoint(path: Path) -> float:
    with _state(path) as state:
        return seconds(state.checkpoint, 10)


def _restore(path: Path) -> float:
    with _state(path) as state:
        checkpoint = state.checkpoint()
        for n in range(10):
            state.save_state(f"key-{n}", n)
        return seconds(lambda: state.restore(checkpoint))


_WORK: dict[str, Callable[[Path], float]] = {
    "Opening, and reading a key": _opening,
    "A key now": partial(_loading, in_the_past=False),
    "A key in the past": partial(_loading, in_the_past=True),
    "A checkpoint": _checkpoint,
    "A restore of 10 changes": _restore,
}
