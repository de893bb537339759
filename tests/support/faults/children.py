"""Running a function in another process."""

import contextlib
import faulthandler
import inspect
import json
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

KILLED = -9
TESTS = Path(__file__).parents[2]

_CALL = """
import importlib, json, sys
module, name, arguments = json.loads(sys.argv[1])
print(json.dumps(getattr(importlib.import_module(module), name)(*arguments)))
"""


def scratch():
    """A temporary folder, in memory if possible: for trials in which a real sync shows nothing."""
    return tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None)


class DiedError(Exception):
    """Its argument is the signal's name."""


def _request(function, arguments, prefix, variables):
    module = ".".join(Path(inspect.getfile(function)).relative_to(TESTS).with_suffix("").parts)
    request = json.dumps([module, function.__name__, arguments], default=str)
    paths = filter(None, [variables.get("PYTHONPATH"), os.environ.get("PYTHONPATH"), str(TESTS)])
    environment = {**os.environ, **variables, "PYTHONPATH": os.pathsep.join(paths)}
    return [*prefix, sys.executable, "-P", "-c", _CALL, request], environment


def fresh(function, *arguments, prefix=(), **variables):
    """Call a function in a new interpreter. Arguments and result travel as JSON."""
    command, environment = _request(function, arguments, prefix, variables)
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"status {done.returncode}: {done.stderr}"
    return json.loads(done.stdout)


class Spawned:
    """As ``fresh``, but it runs beside us, on any platform. Leaving the ``with`` kills it."""

    def __init__(self, function, *arguments, prefix=(), **variables):
        command, environment = _request(function, arguments, prefix, variables)
        self._process = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.pid = self._process.pid

    def hear(self):
        """The next line that it prints, which is JSON. The last is the function's result."""
        line = self._process.stdout.readline()
        assert line, f"it ended with status {self._process.wait()}"
        return json.loads(line)

    def ask(self, *words):
        print(json.dumps(words), file=self._process.stdin, flush=True)
        return self.hear()

    def kill(self):
        """A prefix or a launcher runs the interpreter as its child, which must be gone too."""
        if self._process.poll() is None:
            import psutil

            for child in psutil.Process(self.pid).children():
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
                    child.wait(60)
            self._process.kill()
            self._process.wait()
            return KILLED
        return self._process.returncode

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._process.__exit__(None, None, None)


class Child:
    """A fork that calls a function. Leaving the ``with`` kills it."""

    def __init__(self, function, *arguments):
        if not hasattr(os, "fork"):
            import pytest

            pytest.skip("needs fork")
        self._reader, writer = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                try:
                    outcome = True, function(*arguments)
                except BaseException:
                    outcome = False, traceback.format_exc()
                with open(writer, "wb") as pipe:
                    pickle.dump(outcome, pipe)
            finally:
                os._exit(0)
        os.close(writer)
        self._status = None

    def result(self, timeout_seconds=120):
        if not select.select([self._reader], [], [], timeout_seconds)[0]:
            raise TimeoutError("the child hangs")
        with open(self._reader, "rb", closefd=False) as pipe:
            if not pipe.peek():
                raise DiedError(signal.Signals(-self._wait()).name)
            has_returned, outcome = pickle.load(pipe)
        assert has_returned, outcome
        return outcome

    def _wait(self):
        if self._status is None:
            self._status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
            os.close(self._reader)
        return self._status

    def kill(self):
        """Returns the exit status."""
        if self._status is None:
            os.kill(self.pid, signal.SIGKILL)
        return self._wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


def forked(function, *arguments, timeout_seconds=120):
    with Child(function, *arguments) as child:
        return child.result(timeout_seconds)


def crash(*_):
    faulthandler._read_null()


def exit_with_4(*_):
    os._exit(4)
