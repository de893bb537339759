"""``search`` and ``messages``, beside a plain scan of every version."""

from __future__ import annotations

import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from bench_langgraph import replay_runs
from harness import Figures, Options, agent_runs, compare, prose, scratch
from langgraph.graph import MessagesState

import eventstore
from eventstore import NewEvent
from eventstore_projections import Keys, messages, search
from eventstore_projections.langgraph import EventLogSaver

_WANTED = "Order 4711"


def run(options: Options) -> None:
    size = options.size(100_000_000, 100_000)
    stores: dict[str, Callable[[eventstore.Store], object]] = {
        "the agent runs": partial(_runs, options),
        f"{size / 1e6:g} MB in keys of 10 kB": partial(_keys, size),
        f"{size / 1e6:g} MB in events of 1 kB": partial(_events, size),
        f"{size / 1e6:g} MB in threads, 5 kB a message": partial(_threads, size),
        "a list that grew to 2,000 items": partial(_versions, options.size(2000, 20)),
    }
    for title, fill in stores.items():
        with scratch() as folder:
            with eventstore.open(folder) as store:
                fill(store)
            contenders = {
                "search": partial(_timed, folder, lambda store: search(store, _WANTED)),
                "search for a common word": partial(_timed, folder, lambda s: search(s, " e")),
                "search with a regex": partial(
                    _timed, folder, lambda store: search(store, r"order \d{4}", regex=True)
                ),
                "the command, with its start": partial(_command, folder),
                "messages": partial(_timed, folder, messages),
                "only decoding every version": partial(_timed, folder, eventstore.Store.read),
            }
            compare(f"Searching {title}", contenders, options.rounds)


def _timed(folder: Path, find: Callable[[eventstore.Store], Iterator[object]]) -> Figures:
    with eventstore.open(folder, readonly=True) as store:
        started = time.process_time()
        count = int(next(found := find(store), None) is not None)
        first = time.process_time()
        count += sum(1 for _ in found)
        figures = {"ms CPU": time.process_time() - started, "ms to the first": first - started}
    return {unit: 1000 * seconds for unit, seconds in figures.items()} | {"rows": count}


def _command(folder: Path) -> Figures:
    started = time.perf_counter()
    words = [sys.executable, "-m", "eventstore_tools", "--store", str(folder), "search", _WANTED]
    subprocess.run(words, stdout=subprocess.DEVNULL)
    return {"ms": 1000 * (time.perf_counter() - started)}


def _texts(size: int, each: int) -> list[str]:
    """Distinct texts, of which a few in a hundred hold what is wanted."""
    rng = random.Random(1)
    lines = [prose(rng, 100) for _ in range(20_000)]
    return [
        "\n".join([*rng.choices(lines, k=each // 100), _WANTED * (number % 97 == 0)])
        for number in range(size // each)
    ]


def _runs(options: Options, store: eventstore.Store) -> None:
    list(replay_runs(agent_runs(options), EventLogSaver(store), MessagesState))


def _keys(size: int, store: eventstore.Store) -> None:
    keys, texts = Keys(store), _texts(size, 10_000)
    store.atomically(lambda: [keys.save(f"key-{n}", {"text": it}) for n, it in enumerate(texts)])


def _events(size: int, store: eventstore.Store) -> None:
    store.append_many(NewEvent("notes", "Noted", {"text": text}) for text in _texts(size, 1000))


def _threads(size: int, store: eventstore.Store) -> None:
    said = [{"role": "user", "content": text} for text in _texts(size, 5000)]
    runs = [{"id": n, "messages": said[n : n + 50]} for n in range(0, len(said), 50)]
    list(replay_runs(runs, EventLogSaver(store), MessagesState))


def _versions(count: int, store: eventstore.Store) -> None:
    keys, texts = Keys(store), _texts(1000 * count, 1000)
    store.atomically(lambda: [keys.save("list", texts[: n + 1]).offset for n in range(count)])
