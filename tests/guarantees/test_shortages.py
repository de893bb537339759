"""Running out of memory, stack, descriptors or time is never taken for damage."""

import inspect
import io
import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest
from hypothesis import given

import eventstore
from eventstore._format.framing import is_whole
from eventstore._format.values import encode
from eventstore_tools import _isolation
from eventstore_tools._output import FailedError
from support.cli import COMMAND, run
from support.values import values

pytestmark = pytest.mark.slow

NESTING = {1, 2, 3, 6, 7, 8}
LIMIT_BYTES = 128 << 20


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A healthy store, and its export. Its 2 MB take 150 MB as dicts."""
    folder = tmp_path_factory.mktemp("large")
    with eventstore.open(folder / "store") as store, open(folder / "export", "wb") as file:
        store.append_many([eventstore.NewEvent("s", "T", [[{1: 1}] * 5000] * 130)], data=False)
        store.export(file)
    return folder


def with_little_memory(*command):
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (LIMIT_BYTES, LIMIT_BYTES))

    return subprocess.run(command, preexec_fn=limit, capture_output=True, text=True)


def test_a_read_that_runs_out_of_memory_says_so(large):
    code = "import sys, eventstore; eventstore.open(sys.argv[1], readonly=True).last('s')"
    done = with_little_memory(sys.executable, "-c", code, large / "store")
    assert done.stderr.splitlines()[-1].startswith("MemoryError: There is not enough memory")


@pytest.mark.parametrize("command", ["export", "import"])
def test_so_does_a_command(large, path, command):
    words = (
        [large / "store", "export"] if command == "export" else [path, "import", large / "export"]
    )
    done = with_little_memory(*COMMAND, "--store", *words)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert "not enough memory" in done.stderr
    assert '"kind":"lost"' not in done.stdout
    assert '"kind":"end"' not in done.stdout


@given(values)
def test_a_whole_encoding_is_told_from_one_that_is_cut_or_too_long(value):
    encoded = encode(value)
    assert is_whole(encoded, 260, NESTING)
    assert not is_whole(encoded[:-1], 260, NESTING)
    assert not is_whole(encoded + b"\0", 260, NESTING)


@contextmanager
def frames_left(count):
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + count)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


@pytest.mark.parametrize("padding", ["", "x" * 1000], ids=["small", "large"])
def test_a_caller_with_little_stack_left_is_not_told_of_damage(store, tmp_path, padding):
    value = padding
    for _ in range(60):
        value = ([value],)
    store.append("s", "T", value)
    store.checkpoint()
    store.export(file := io.BytesIO())

    def use(copy):
        return [
            lambda: store.last("s").data == value,
            lambda: store.verify().ok,
            lambda: not store.export(io.BytesIO()).lost,
            lambda: eventstore.import_log(io.BytesIO(file.getvalue()), copy).events == 2,
        ]

    outcomes = []
    for count in (60, 100, 150, 900):
        for work in use(tmp_path / f"copy-{count}"):
            outcomes.append("short")
            with suppress(RecursionError), frames_left(count):
                outcomes[-1] = work()
    assert set(outcomes) == {"short", True}


def test_a_lack_of_descriptors_is_not_damage(store):
    store.append("s", "T", "x" * 1000)
    refusals = []
    for command in ("verify", "export"):
        for most in (9, 12):
            done = subprocess.run(
                [*COMMAND, "--store", store.location, command],
                preexec_fn=lambda n=most: resource.setrlimit(resource.RLIMIT_NOFILE, (n, n)),
                capture_output=True,
                text=True,
            )
            refusals += done.stderr.splitlines()
    assert refusals
    assert [line for line in refusals if "Too many open files" not in line] == []


@pytest.mark.parametrize("command", ["verify", "export"])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGXCPU, signal.SIGTERM])
def test_a_reader_that_the_system_stops_gives_no_verdict(store, monkeypatch, command, number):
    def stop(*_, **__):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.kill(os.getpid(), number)  # this is the command's child

    with monkeypatch.context() as patch:  # undone before the fixture verifies, in this process
        patch.setattr(eventstore.Store, command, stop)
        message = run(store.location, command, status=1).stderr
    assert signal.strsignal(number) in message
    assert "damaged" not in message
    assert "backup" not in message


def test_a_child_that_exits_has_not_crashed():
    with pytest.raises(FailedError, match="exit status 3"):
        _isolation.in_child("Working", lambda *_: os._exit(3))


FAULTING = """
import ctypes, resource, eventstore, eventstore_tools.cli
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
eventstore.Store.export = lambda *_, **__: ctypes.string_at(0)
eventstore_tools.cli.main()
"""


def test_a_fault_is_damage_only_where_memory_has_no_limit(store):
    command = [sys.executable, "-c", FAULTING, "--store", store.location, "export"]
    assert "limit on memory" in with_little_memory(*command).stderr
    assert "is damaged" in subprocess.run(command, capture_output=True, text=True).stderr
