"""Durable appends from many writers and in batches, and replay, beside two other event stores."""

from __future__ import annotations

import asyncio
import json
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

import salamander
from eventsourcing.persistence import StoredEvent
from eventsourcing.sqlite import SQLiteApplicationRecorder, SQLiteDatastore
from harness import SMALL_VALUE, Figures, Options, compare, scratch, seconds
from scores import score

import eventstore

_BATCH = 1000


class _Peer:
    """Every append is synced before it returns, and every replayed value is decoded."""

    append: Callable[[str], object]

    def append_async(self, stream: str) -> Any:
        return asyncio.to_thread(self.append, stream)


class _Ours(_Peer):
    def __init__(self, folder: Path) -> None:
        self._store = eventstore.open(folder)
        self.close = self._store.close

    def append(self, stream: str) -> None:
        self._store.append(stream, "T", SMALL_VALUE)

    def append_async(self, stream: str) -> Any:
        return self._store.aio.append(stream, "T", SMALL_VALUE)

    def append_batch(self) -> None:
        self._store.append_many([eventstore.NewEvent("s", "T", SMALL_VALUE) for _ in range(_BATCH)])

    def replay(self) -> Iterator[Any]:
        return (event.data for event in self._store.read())


class _Eventsourcing(_Peer):
    """Its recorder, which is the lowest and fastest layer."""

    def __init__(self, folder: Path) -> None:
        datastore = SQLiteDatastore(
            str(folder / "db"), lock_timeout=60, pool_timeout=60, originator_id_type="text"
        )
        self._recorder = SQLiteApplicationRecorder(datastore)
        self._recorder.create_table()
        self._versions = count(1)
        self.close = datastore.close

    def _event(self, stream: str) -> StoredEvent:
        return StoredEvent(stream, next(self._versions), "T", json.dumps(SMALL_VALUE).encode())

    def append(self, stream: str) -> None:
        self._recorder.insert_events([self._event(stream)])

    def append_batch(self) -> None:
        self._recorder.insert_events([self._event("s") for _ in range(_BATCH)])

    def replay(self) -> Iterator[Any]:
        start = 1
        while page := self._recorder.select_notifications(start, _BATCH):
            yield from (json.loads(notification.state) for notification in page)
            start = page[-1].id + 1


class _Salamander(_Peer):
    def __init__(self, folder: Path) -> None:
        self._db = salamander.open(str(folder / "db"))
        self.close = self._db.close

    def append(self, stream: str) -> None:
        self._db.append_batch(stream, [{"body": SMALL_VALUE}], durability="sync")

    def append_batch(self) -> None:
        self._db.append_batch("s", [{"body": SMALL_VALUE}] * _BATCH, durability="sync")

    def replay(self) -> Iterator[Any]:
        return (event["body"] for event in self._db.replay("s"))


_PEERS = {
    "eventsourcing on SQLite": _Eventsourcing,
    "salamander-db": _Salamander,
    "eventstore": _Ours,
}


def run(options: Options) -> None:
    def measure(title: str, work: Callable[[Any, int], Figures], size: int, rounds: int) -> Any:
        contenders = {name: partial(_on_fresh, peer, work, size) for name, peer in _PEERS.items()}
        return compare(title, contenders, rounds)

    appends, rounds = options.size(1600, 100), 2 * options.rounds
    for title, work in [("Appends from 16 threads", _threads), ("Appends from 100 tasks", _tasks)]:
        _score(title, measure(title, work, appends, rounds), "appends/s")
    figures = measure("Batches of 1,000, and their replay", _batches, options.size(50, 1), rounds)
    _score("Appends in batches of 1,000", figures, "appends/s")
    _score("Replay, checked and decoded", figures, "replayed/s")
    for title, work, size in [("one writer", _alone, 100), ("batches", _batches, 2)]:
        title = f"Beside a CPU-bound thread: {title}"
        measure(title, _with_busy_thread(work), options.size(size, 1), min(rounds, 3))


def _score(work: str, figures: dict[str, dict[str, list[float]]], unit: str) -> None:
    ours = figures["eventstore"][unit]
    fastest = max(figures.keys() - {"eventstore"}, key=lambda name: median(figures[name][unit]))
    score(work, fastest, ours, figures[fastest][unit])


def _on_fresh(peer: Any, work: Callable[[Any, int], Figures], size: int) -> Figures:
    with scratch() as folder, closing(peer(folder)) as opened:
        return work(opened, size)


def _alone(peer: Any, appends: int) -> Figures:
    return {"appends/s": 1 / seconds(lambda: peer.append("s"), appends)}


def _threads(peer: Any, appends: int) -> Figures:
    each = appends // 16

    def write(number: int) -> None:
        for _ in range(each):
            peer.append(f"s{number}")

    with ThreadPoolExecutor(16) as pool:
        return {"appends/s": 16 * each / seconds(lambda: list(pool.map(write, range(16))))}


def _tasks(peer: Any, appends: int) -> Figures:
    async def write(number: int) -> None:
        for _ in range(appends // 100):
            await peer.append_async(f"s{number}")

    async def main() -> None:
        await asyncio.gather(*map(write, range(100)))

    return {"appends/s": appends / seconds(lambda: asyncio.run(main()))}


def _batches(peer: Any, batches: int) -> Figures:
    def replay() -> None:
        if sum(value["count"] for value in peer.replay()) != 3 * batches * _BATCH:
            raise RuntimeError("The replay did not give every value.")

    appending = seconds(peer.append_batch, batches)
    return {"appends/s": _BATCH / appending, "replayed/s": batches * _BATCH / seconds(replay)}


def _with_busy_thread(work: Callable[[Any, int], Figures]) -> Callable[[Any, int], Figures]:
    def disturbed(peer: Any, size: int) -> Figures:
        done = threading.Event()

        def spin() -> None:
            while not done.is_set():
                pass

        threading.Thread(target=spin, daemon=True).start()
        try:
            return work(peer, size)
        finally:
            done.set()

    return disturbed
