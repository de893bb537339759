"""Processes note what they ask and are told, while they are killed and paused. Then a check."""

import contextlib
import itertools
import json
import os
import random
import threading
import time
import traceback
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import eventstore
from eventstore import NewEvent
from support.faults.children import KILLED, Child
from support.faults.places import place

_PROCESSES, _THREADS = 4, 3


@dataclass
class Call:
    token: str
    kind: str
    began: int
    ended: int | None = None  # never, if its process was killed
    outcome: str = "unknown"
    offset: int = 0
    """Of the last event that it wrote, or of the one that it read."""
    detail: object = None


class _Client:
    """Each call returns an outcome, an offset and a detail. The counter's value is its version."""

    def __init__(self, store):
        self._store = store

    def append(self, token):
        event = self._store.append("plain", "T", meta={"token": token})
        return "done", event.offset, event.hash

    def batch(self, token):
        news = [NewEvent(f"part-{n}", "T", meta={"token": token}) for n in range(3)]
        event = self._store.append_many(news)[-1]
        return "done", event.offset, event.hash

    def _count(self, token, is_guarded):
        last = self._store.last("counter")
        version, value = (last.version, last.data) if last else (0, 0)
        guard = {"expected_version": version} if is_guarded else {}
        try:
            event = self._store.append("counter", "T", value + 1, meta={"token": token}, **guard)
        except eventstore.VersionConflictError:
            return "refused", 0, version
        return "done", event.offset, event.hash

    def compare_and_set(self, token):
        return self._count(token, is_guarded=True)

    def atomically(self, token):
        return self._store.atomically(lambda: self._count(token, is_guarded=False))

    def read_counter(self, token):
        event = self._store.last("counter")
        return ("read", event.offset, event.hash) if event else ("read", 0, None)

    def read_head(self, token):
        event = next(self._store.read(reverse=True, limit=1), None)
        return ("read", event.offset, event.hash) if event else ("read", 0, None)

    def compact(self, token):
        self._store.compact()
        return "compacted", 0, None


_WEIGHTS = {"append": 20, "batch": 20, "compare_and_set": 40, "atomically": 20, "compact": 1}
_WEIGHTS |= {"read_counter": 30, "read_head": 30}


def _serve(path, folder, seed):
    notes = open(Path(folder, seed.replace("/", "-")), "ab", buffering=0)  # noqa: SIM115
    clock = random.Random(seed)
    client = _Client(store := eventstore.open(path))
    backend = type(store._log.backend)
    backend.now = lambda _: datetime.now(UTC) + timedelta(hours=clock.uniform(-48, 48))

    def note(*fields):
        notes.write(b"\n" + json.dumps([time.perf_counter_ns(), *fields]).encode())

    def work(name):
        rng = random.Random(name)
        try:
            for number in itertools.count():
                token, (kind,) = f"{name}/{number}", rng.choices([*_WEIGHTS], [*_WEIGHTS.values()])
                note(token, kind)
                note(token, *getattr(client, kind)(token))
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    for thread in range(_THREADS):
        threading.Thread(target=work, args=[f"{seed}/{thread}"]).start()
    time.sleep(600)  # should the test itself be killed
    os._exit(1)


def _interpreter(child):
    import psutil

    process = psutil.Process(child.pid)
    return next(iter(process.children()), process)


def record(folder, seed, kills, child_type=Child):
    """The calls, the events that the store then holds, and the number of pauses."""
    rng, path, pauses = random.Random(seed), place(Path(folder, f"store-{seed}")), 0
    (notes := Path(folder, f"notes-{seed}")).mkdir()
    with contextlib.ExitStack() as stack:
        names = (f"{seed}/{n}" for n in itertools.count())
        files = {}

        def start():
            child = stack.enter_context(child_type(_serve, path, notes, name := next(names)))
            files[child] = notes / name.replace("/", "-")
            files[child].touch()
            return child

        def noted(children):
            return sum(files[child].stat().st_size for child in children)

        def let_them_work(victim):
            """A new interpreter is slow to start, and must not be killed before it has."""
            goal, deadline = noted(children) + rng.randrange(6000), time.monotonic() + 60
            while noted(children) <= goal or not noted([victim]):
                assert time.monotonic() < deadline, "no process gets on"
                time.sleep(0.002)

        children = [start() for _ in range(_PROCESSES)]
        for _ in range(kills):
            let_them_work(victim := rng.choice(children))
            paused = _interpreter(chosen := rng.choice(children))
            if is_paused := rng.random() < 0.5:
                pauses += 1
                paused.suspend()
                time.sleep(rng.uniform(0, 0.02))
            assert victim.kill() == KILLED
            if is_paused and chosen is not victim:
                paused.resume()
            children.remove(victim)
            children.append(start())
        let_them_work(children[-1])
        assert [child.kill() for child in children] == [KILLED] * _PROCESSES
        calls = _parse(b"".join(file.read_bytes() for file in files.values()))
    with eventstore.open(path, readonly=True) as store:
        assert store.verify().problem is None
        return calls, list(store.read()), pauses


def _parse(notes):
    calls = {}
    for line in notes.splitlines():
        with contextlib.suppress(json.JSONDecodeError):  # a kill can cut a line short
            when, token, *fields = json.loads(line)
            if call := calls.get(token):
                call.ended, call.outcome, call.offset, call.detail = when, *fields
            else:
                calls[token] = Call(token, fields[0], when)
    return list(calls.values())


def check(calls, events):
    """The log is the one order: it must agree with all that anyone was told, and when."""
    assert [event.offset for event in events] == list(range(1, len(events) + 1)), "a gap"
    assert [event.time for event in events] == sorted(e.time for e in events), "time ran backwards"
    counter = [event for event in events if event.stream == "counter"]
    versions = list(range(1, len(counter) + 1))
    assert [event.version for event in counter] == versions, "two winners of a version"
    assert [event.data for event in counter] == versions, "a lost update"
    written = defaultdict(list)
    for event in events:
        written[event.meta["token"]].append(event.offset)
    assert set(written) <= {call.token for call in calls}, "an event that nobody wrote"

    ended = sorted((call for call in calls if call.ended), key=lambda call: call.ended)
    known = [0, *itertools.accumulate((call.offset for call in ended), max)]
    for call in calls:
        offsets = written[call.token]
        floor = known[bisect_left(ended, call.began, key=lambda other: other.ended)]
        if call.offset:
            told = [event.hash for event in events[call.offset - 1 : call.offset]]
            assert told == [call.detail], f"a lost write: {call}"
        if offsets:
            whole = range(offsets[0], offsets[0] + (3 if call.kind == "batch" else 1))
            assert offsets == list(whole), f"a part of a batch, or a repeat: {call}"
            assert call.outcome in ("done", "unknown"), f"a refused write is there: {call}"
            assert offsets[0] > floor, f"a write went before one that had returned: {call}"
        if call.outcome == "refused":
            assert call.detail < len(counter), f"a version without a winner: {call}"
        elif call.outcome == "read":
            if call.kind == "read_counter":
                count = bisect_right(counter, floor, key=lambda event: event.offset)
                floor = counter[count - 1].offset if count else 0
            assert call.offset >= floor, f"a stale read: {call}"


def kill_and_check(folder, seed, kills):
    """How many kills and pauses there were, and how many calls had each outcome."""
    calls, events, pauses = record(folder, seed, kills)
    check(calls, events)
    return Counter(call.outcome for call in calls) + Counter(kills=kills, pauses=pauses)
