"""What the benchmarks share: interleaved rounds, tables, scratch folders and agent runs."""

from __future__ import annotations

import json
import os
import random
import statistics
import tempfile
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

SMALL_VALUE = {"sku": "a1", "count": 3, "note": "n" * 177}  # 200 bytes, encoded

Figures = Mapping[str, float]
Turns = Generator[None, None, Figures]
"""A long measurement, which lets the other contenders have a turn now and then."""


@dataclass
class Options:
    runs_file: Path | None
    rounds: int
    quick: bool
    """Tiny sizes: it shows that the benchmarks run, and measures nothing."""

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full


def compare(
    title: str, contenders: Mapping[str, Callable[[], Figures | Turns]], rounds: int
) -> dict[str, dict[str, list[float]]]:
    """Run each contender once a round, in turn. Print the medians, and return every figure."""
    samples: dict[str, dict[str, list[float]]] = {name: {} for name in contenders}
    for _ in range(rounds):
        for name, figures in _round(contenders):
            for unit, figure in figures.items():
                samples[name].setdefault(unit, []).append(figure)
    print(f"\n{title}")
    for name, figures in samples.items():
        cells = [
            f"{_number(statistics.median(seen))} {unit} ({_number(min(seen))}-{_number(max(seen))})"
            for unit, seen in figures.items()
        ]
        print(f"  {name:<34}{'   '.join(cells)}", flush=True)
    return samples


def _round(
    contenders: Mapping[str, Callable[[], Figures | Turns]],
) -> Iterator[tuple[str, Figures]]:
    under_way = deque((name, contender()) for name, contender in contenders.items())
    while under_way:
        name, measurement = under_way.popleft()
        if not isinstance(measurement, Generator):
            yield name, measurement
            continue
        try:
            next(measurement)
            under_way.append((name, measurement))
        except StopIteration as end:
            yield name, end.value


def in_turns(slices: Iterable[object]) -> Generator[None, None, float]:
    """The seconds that it takes to go through ``slices``, with the others' turns between them."""
    return (yield from timed_in_turns(slices))["s"]


def timed_in_turns(slices: Iterable[object]) -> Turns:
    """The same, with this process's CPU time."""
    figures, rest = {"s": 0.0, "s CPU": 0.0}, iter(slices)
    while True:
        started, cpu = time.perf_counter(), time.process_time()
        is_over = next(rest, figures) is figures
        figures["s"] += time.perf_counter() - started
        figures["s CPU"] += time.process_time() - cpu
        if is_over:
            return figures
        yield


def sync_seconds() -> float:
    """What the disk takes to make one overwritten page durable."""
    with scratch() as folder, open(folder / "page", "wb", buffering=0) as file:

        def sync() -> None:
            file.seek(0)
            file.write(os.urandom(4096))
            getattr(os, "fdatasync", os.fsync)(file.fileno())

        return statistics.median(seconds(sync) for _ in range(100))


def calls_in_turns(work: Callable[[], object], times: int, at_once: int) -> Turns:
    turns = -(-times // at_once)
    took = yield from in_turns(seconds(work, at_once) for _ in range(turns))
    return {"µs": 1e6 * took / (turns * at_once)}


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def seconds(work: Callable[[], object], times: int = 1) -> float:
    """The mean time of a call."""
    started = time.perf_counter()
    for _ in range(times):
        work()
    return (time.perf_counter() - started) / times


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder under ``TMPDIR``, which must be on a real disk for a sync to mean anything."""
    with tempfile.TemporaryDirectory(prefix="eventstore-bench-") as folder:
        yield Path(folder)


def megabytes(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e6


def prose(rng: random.Random, characters: int) -> str:
    """Made-up text that compresses about as English does."""
    words = rng.choices(_WORDS, cum_weights=_WEIGHTS, k=characters // 3 + 1)
    return " ".join(words)[:characters]


_rng = random.Random(0)
_WORDS = ["".join(_rng.choices("etaoinshrdlucm", k=_rng.randint(2, 9))) for _ in range(3000)]
_WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))


def agent_runs(options: Options) -> list[dict[str, Any]]:
    """Runs with an ``id`` and ``messages``: from the file if one was given, else made up."""
    if options.runs_file is not None:
        lines = options.runs_file.read_text(encoding="utf-8-sig").split("\n")
        runs = [json.loads(line) for line in lines if line.strip()]
    else:
        rng = random.Random(1)
        runs = [_made_up_run(rng, number) for number in range(31)]
    return [run | {"messages": run["messages"][:6]} for run in runs[:2]] if options.quick else runs


def _made_up_run(rng: random.Random, number: int) -> dict[str, Any]:
    messages: list[dict[str, Any]] = [{"role": "system", "content": prose(rng, 5000)}]
    for turn in range(rng.randint(5, 26)):
        call_id = f"call_{number}_{turn}"
        function = {"name": "search", "arguments": json.dumps({"query": prose(rng, 60)})}
        call = {"id": call_id, "type": "function", "function": function}
        result = prose(rng, int(rng.expovariate(1 / 2000)))
        messages += [
            {"role": "user", "content": prose(rng, 200)},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "content": result, "tool_call_id": call_id},
            {"role": "assistant", "content": prose(rng, 500)},
        ]
    return {"id": f"run-{number}", "messages": messages}
