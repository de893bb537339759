"""record() after a failure or a kill, and replay()."""

import io
import json
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest

import eventstore
from eventstore import BusyError, InvalidInputError, ReadOnlyError
from eventstore_projections import (
    CallInDoubtError,
    DivergenceError,
    Recordings,
    StateError,
    UnknownRecordingError,
    idempotency_key,
    recorded,
)


class World:
    """Recorded functions that note each time that they run, and fail as they are told."""

    def __init__(self, **options):
        self.ran, self.keys, self.failing = [], [], {}
        self.do = recorded(**options)(self._do)

    def _do(self, name):
        self.ran.append(name)
        self.keys.append(idempotency_key())
        if self.failing.get(name):
            self.failing[name] -= 1
            raise OSError(f"{name} failed")
        return f"{name} {len(self.ran)}"


def attempt(block, program, error=OSError):
    with pytest.raises(error) as caught, block:
        program()
    return caught.value


def test_a_failed_call_is_run_again_with_its_key_and_finished_ones_are_not(recordings):
    world = World()
    world.failing["b"] = 2

    def program():
        return [world.do(name) for name in "abc"]

    attempt(recordings.record("r"), program)
    attempt(recordings.record("r"), program)
    assert (recordings.get("r").status, recordings.get("r").error) == (
        "failed",
        "OSError: b failed",
    )
    for block in (recordings.record, recordings.record, recordings.replay):
        with block("r"):
            assert program() == ["a 1", "b 4", "c 5"]
    assert world.ran == [*"abbbc"] and len({*world.keys}) == 3 and len({*world.keys[1:4]}) == 1
    found = recordings.get("r")
    assert found.status == "completed" and [it.attempts for it in found.calls] == [1, 3, 1]
    assert found.calls[1].idempotency_key == world.keys[1]


@pytest.mark.parametrize("raises", [(), OSError])
@pytest.mark.parametrize("failures", [2, 3, 4])
def test_a_programs_own_retries_resume(recordings, raises, failures):
    world = World(raises=raises)
    world.failing = {"a": failures, "z": 1}

    def program():
        try:
            for left in (2, 1, 0):
                try:
                    return world.do(world.do("a")), world.do("z")
                except Exception as error:
                    if not left or "z" in str(error):
                        raise
        finally:
            world.do("cleanup")

    results = []
    while len(results) < 2:
        with suppress(OSError), recordings.record("r"):
            results.append(program())
    with recordings.replay("r"):
        assert program() == results[0] == results[1]
    assert world.ran.count("a") == failures + 1 and world.ran.count("cleanup") == 1


def test_a_named_failure_that_was_handled_is_raised_again(recordings):
    world = World(raises=OSError)
    world.failing = {"primary": 1, "last": 1}

    def program():
        try:
            answer = world.do("primary")
        except OSError:
            answer = world.do("fallback")
        return world.do(answer), world.do("last")

    attempt(recordings.record("r"), program)
    with recordings.record("r"):
        program()
    assert world.ran == ["primary", "fallback", "fallback 2", "last", "last"]


@pytest.mark.parametrize("error", [KeyboardInterrupt, KeyError])
def test_what_a_program_called_on_its_way_out_is_not_missed(recordings, error):
    world = World()

    def program(error=None):
        try:
            world.do("a")
            if error:
                raise error
            world.do("b")
        except BaseException:
            world.do("report")
            raise

    attempt(recordings.record("r"), lambda: program(error), error)
    for block in (recordings.record, recordings.replay):
        with block("r"):
            program()
    assert world.ran == ["a", "report", "b"]


def test_an_outer_call_is_run_again_but_not_its_finished_inner_ones(recordings):
    world = World()
    world.failing["b"] = 1
    outer = recorded(lambda: [world.do("a"), world.do("b")])
    attempt(recordings.record("r"), outer)
    for block in (recordings.record, recordings.replay):
        with block("r"):
            assert outer() == ["a 1", "b 3"]
    assert world.ran == [*"abb"]


@pytest.mark.parametrize("mode", ["record", "replay"])
@pytest.mark.parametrize(
    ("calls", "number", "words"),
    [
        ("axc", 2, r"call 2 \(World._do\) with other arguments:\n  name was 'b', and is 'x'"),
        ("acb", 2, "was 'b', and is 'c'"),
        ("bac", 1, "was 'a', and is 'b'"),
        ("ab", 3, "call 3 .*left out"),
        ("a!c", 2, "where the program calls other"),
    ],
)
def test_another_call_than_the_one_on_record_stops_the_program(
    recordings, store, mode, calls, number, words
):
    world, other = World(), recorded(name="other")(lambda name: pytest.fail("ran"))
    with recordings.record("r"):
        [world.do(name) for name in "abc"]
    head = store.head
    with pytest.raises(DivergenceError, match=words) as caught, getattr(recordings, mode)("r"):
        for name in calls:
            with suppress(Exception):  # as an agent does, to tell its model of a tool's failure
                (other if name == "!" else world.do)(name)
    assert caught.value.number == number and world.ran == [*"abc"] and store.head == head


def test_an_outer_call_that_swallows_a_divergence_gets_no_result(recordings):
    world = World()
    world.failing["b"] = 1

    @recorded(omit="first")
    def outer(first):
        with suppress(DivergenceError):
            return world.do(first), world.do("b")

    attempt(recordings.record("r"), lambda: outer("a"))
    attempt(recordings.record("r"), lambda: outer("x"), DivergenceError)
    with recordings.record("r"):
        assert outer("a") == ("a 1", "b 3")


def test_a_divergence_shows_where_two_long_texts_part(recordings):
    ask = recorded(name="ask")(lambda messages: 1)
    with recordings.record("r"):
        ask([{"content": "x" * 5000 + " Be brief. " + "y" * 5000}])
    changed = [{"content": "x" * 5000 + " Be kind. " + "y" * 5000}]
    text = str(attempt(recordings.replay("r"), lambda: ask(changed), DivergenceError))
    assert "messages[0]['content']" in text and "Be brief" in text and "Be kind" in text
    assert len(text) < 500


def test_a_replay_needs_only_a_readonly_store_or_an_extract(recordings, store, path):
    world = World()
    store.append("other", "Secret", 1)
    with recordings.record("r"):
        world.do("a")
    store.export(file := io.BytesIO(), streams=["$recording/r"])
    extracted = Recordings.from_extract(io.BytesIO(file.getvalue()))
    with eventstore.open(path, readonly=True) as readonly, extracted.store:
        for each in (Recordings(readonly), extracted):
            with each.replay("r"):
                assert world.do("a") == "a 1"
            with pytest.raises(DivergenceError, match="no further call"), each.replay("r"):
                world.do("a"), world.do("b")
            with pytest.raises(UnknownRecordingError), each.replay("typo"):
                pass
        with pytest.raises(ReadOnlyError), Recordings(readonly).record("r"):
            pass
    assert world.ran == ["a"]


def test_resuming_a_completed_recording_appends_nothing(recordings, store):
    world = World()
    heads = []
    for _ in range(2):
        with recordings.record("r"):
            world.do("a")
        heads.append(store.head)
    assert heads == [4, 4]


PAYING = """
import os, signal, sys, eventstore
from eventstore_projections import Recordings, idempotency_key, recorded

@recorded(name="pay")
def pay(amount):
    print(idempotency_key(), flush=True)
    sys.stdin.readline()

with Recordings(eventstore.open(sys.argv[1])).record("r"):
    pay(5)
"""


def kill_while_paying(location):
    command = [sys.executable, "-c", PAYING, str(location)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        try:
            key = child.stdout.readline().decode().strip()
            with eventstore.open(location) as store, pytest.raises(BusyError):
                Recordings(store).record("r").__enter__()
        finally:
            child.kill()
    return key


def test_a_killed_call_is_run_again_with_its_key_on_every_backend(location):
    key = kill_while_paying(location)
    pay = recorded(name="pay")(lambda amount: idempotency_key())
    with eventstore.open(location) as store:
        recordings = Recordings(store)
        assert recordings.get("r").status == recordings.get("r").calls[0].status == "unfinished"
        assert "killed" in str(attempt(recordings.replay("r"), lambda: pay(5), DivergenceError))
        attempt(recordings.record("r"), lambda: pay(6), DivergenceError)
        for block in (
            recordings.record("r"),
            recordings.replay("r"),
            recordings.fork("r", "f", before=2),
        ):
            with block:
                assert pay(5) == key
        assert store.verify().ok


def test_a_killed_once_call_waits_until_someone_says_what_happened(recordings, path):
    key = kill_while_paying(path)
    pay = recorded(name="pay", once=True)(lambda amount: pytest.fail("paid twice"))
    for _ in range(2):
        with pytest.raises(CallInDoubtError, match=key) as caught, recordings.record("r"):
            with suppress(Exception):
                pay(5)
            pay(6)
    for number, options in [(1, {}), (1, {"result": 1, "run_again": True}), (2, {"result": 1})]:
        with pytest.raises(InvalidInputError):
            recordings.resolve("r", number, **options)
    recordings.resolve("r", caught.value.number, result=None)
    with recordings.record("r"):
        assert pay(5) is None
    with pytest.raises(InvalidInputError, match="has a result"):
        recordings.resolve("r", 1, run_again=True)


def test_a_failed_once_call_is_run_again_only_as_often_as_it_is_allowed(recordings):
    world = World(once=True)
    world.failing["pay"] = 2
    for _ in range(2):
        attempt(recordings.record("r"), lambda: world.do("pay"))
        attempt(recordings.record("r"), lambda: world.do("pay"), CallInDoubtError)
        recordings.resolve("r", 1, run_again=True)
    with recordings.record("r"):
        world.do("pay")
    assert world.ran == ["pay"] * 3 and len({*world.keys}) == 1


def test_a_once_call_in_doubt_is_not_passed_over_for_a_changed_one(recordings):
    world, bank = World(), World(once=True, name="pay")
    world.failing["quote"] = bank.failing["the list price"] = 1

    def program():
        price = "the list price"
        with suppress(OSError):
            price = world.do("quote")
        bank.do(price)

    attempt(recordings.record("r"), program)
    attempt(recordings.record("r"), program, DivergenceError)
    assert bank.ran == ["the list price"]


def test_a_holder_that_lost_its_recording_writes_and_runs_nothing_more(store, monkeypatch):
    world, recordings = World(), Recordings(store, lease=3600)
    with pytest.raises(eventstore.LeaseLostError), recordings.record("r"):
        world.do("a")
        with monkeypatch.context() as patch:
            patch.setattr("eventstore._log.lock.is_alive", lambda _: False)
            with recordings.record("r"):
                world.do("a"), world.do("rival")
        world.do("b")
    assert world.ran == ["a", "rival"] and len(recordings.get("r").calls) == 2


def test_a_call_costs_two_commits_and_a_replay_few_reads(recordings, store, monkeypatch):
    world, reads, read = World(), [], store._log.read
    monkeypatch.setattr(store._log, "read", lambda work: reads.append(1) or read(work))
    with recordings.record("r"):
        reads.clear()
        commits = store.metrics().commits
        [world.do(str(n)) for n in range(150)]
        assert not reads and store.metrics().commits == commits + 300
    with recordings.replay("r"):
        [world.do(str(n)) for n in range(150)]
    assert 0 < len(reads) < 40


LOOP = """
import json, os, sys, eventstore
from eventstore_projections import Recordings, idempotency_key, recorded

runs = [json.loads(line) for line in open(sys.argv[2], encoding="utf-8")]

@recorded(omit="run")
def step(messages, run):
    os.write(1, f"{run['id']} {len(messages)} {idempotency_key()}\\n".encode())
    return run["messages"][len(messages)]

recordings = Recordings(eventstore.open(sys.argv[1]))
for run in runs:
    with recordings.record(run["id"]):
        messages = []
        while len(messages) < len(run["messages"]):
            messages.append(step(messages, run))
    assert messages == run["messages"]
"""


def check_killed_at_random(path, file, kills):
    runs = [json.loads(line) for line in file.read_text("utf-8").split("\n") if line]
    total, rng, keys = sum(len(run["messages"]) for run in runs), random.Random(1), {}
    for round in range(kills + 1):
        with eventstore.open(path) as store:
            calls = [(it.id, call) for it in Recordings(store).list() for call in it.calls]
        finished = {(id, call.number - 1) for id, call in calls if call.status == "returned"}
        command = [sys.executable, "-c", LOOP, path, file]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
            lines = []
            if round < kills:
                lines = [
                    child.stdout.readline() for _ in range(rng.randint(1, total // kills // 2))
                ]
                time.sleep(rng.random() / 500)
                child.kill()
            lines += child.stdout.readlines()
        assert child.returncode in (0, -signal.SIGKILL if round < kills else 0)
        for id, length, key in (line.rsplit(None, 2) for line in lines if line):
            assert (id, int(length)) not in finished
            assert keys.setdefault((id, length), key) == key
    assert len(keys) == len({*keys.values()}) == total
    step = recorded(name="step")(lambda messages: pytest.fail("ran"))
    with eventstore.open(path, readonly=True) as store:
        for run in runs:
            with Recordings(store).replay(run["id"]):
                said = [step(run["messages"][:n]) for n in range(len(run["messages"]))]
            assert said == run["messages"]
        assert store.verify().ok
        return store.size_bytes


@pytest.mark.slow
def test_chats_that_are_killed_at_random_repeat_no_finished_call(path, tmp_path):
    chat = [{"role": "user", "content": f"{n} " * 100} for n in range(60)]
    lines = [json.dumps({"id": f"chat-{n}", "messages": chat}) + "\n" for n in range(3)]
    (file := tmp_path / "runs.jsonl").write_text("".join(lines))
    check_killed_at_random(path, file, kills=5)


@pytest.mark.slow
def test_real_runs_resume_and_replay_from_little_space(path, real_data):
    assert check_killed_at_random(path, real_data / "agent-runs.jsonl", kills=12) <= 5_000_000


def test_nothing_is_recorded_inside_a_replay(recordings, store):
    pay = recorded(name="pay")(lambda: pytest.fail("ran"))
    with recordings.record("r"):
        pass
    head = store.head
    for block in (recordings.record("inner"), recordings.fork("r", "inner", before=1)):
        with recordings.replay("r"), pytest.raises(StateError, match="inside a replay"), block:
            pay()
    assert store.head == head


def test_a_program_that_exits_with_success_has_completed(recordings):
    with pytest.raises(SystemExit), recordings.record("r"):
        raise SystemExit(recorded(name="work")(lambda: 0)())
    assert recordings.get("r").status == "completed"
    with pytest.raises(DivergenceError, match="left out"), recordings.replay("r"):
        raise SystemExit
    with pytest.raises(SystemExit), recordings.record("bad"):
        raise SystemExit(1)
    assert recordings.get("bad").status == "failed"
