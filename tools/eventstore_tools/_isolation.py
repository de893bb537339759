"""Running work in a child process. LMDB trusts its pages, so a damaged one can kill its reader."""

from __future__ import annotations

import faulthandler
import io
import sys
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import IO, Any, TypeVar

from eventstore import EventStoreError
from eventstore_tools import _workers as workers
from eventstore_tools._output import FailedError, progress

T = TypeVar("T")
Progress = Callable[[int, int], object]


class CrashError(Exception):
    """The child died as a reader of a damaged page does."""

    def __init__(self, how: str, done: int) -> None:
        super().__init__(how)
        self.done = done
        """The last progress that the child reported."""


def _death(exit_code: int, done: int) -> Exception:
    """Only a fault speaks of damage. Anything else was done to the child, or is a bug of ours."""
    how, is_fault, short_of = workers.ending(exit_code)
    if not is_fault:
        cause = f", as when the system is out of {short_of}" if short_of else ""
        return FailedError(f"The work was stopped ({how}){cause}. Nothing is known to be wrong.")
    if workers.has_memory_limit():  # a library in C may also fault when it is refused more
        return FailedError(
            f"The work ended ({how}) under a limit on memory, which may be the cause. "
            "To learn if the store is sound, run it again without the limit (ulimit -v, -d)."
        )
    return CrashError(how, done)


def in_child(description: str, work: Callable[[Progress, IO[bytes]], T]) -> T:
    """Return what ``work`` returns. Show the progress that it reports, and print what it writes."""
    with tempfile.TemporaryDirectory(prefix="eventstore-") as scratch:  # a crash tidies nothing
        kind, outcome = _run(description, work, scratch)
    if kind == "raised":
        raise outcome
    if kind == "failed":
        raise FailedError(*outcome)
    result: T = outcome
    return result


def _run(description: str, work: Callable[..., object], scratch: str) -> tuple[str, Any]:
    receiver, sender = workers.context.Pipe(duplex=False)
    child = workers.context.Process(target=_serve, args=(work, receiver, sender, scratch))
    child.start()
    sender.close()
    done, output = 0, sys.stdout.buffer
    try:
        with receiver, progress(description) as show:
            while True:
                kind, content = receiver.recv()
                if kind == "progress":
                    done, total = content
                    show(done, total)
                elif kind == "output":
                    output.write(content)
                    output.flush()
                else:
                    return kind, content
    except EOFError:
        child.join()
        raise _death(child.exitcode or 0, done) from None
    finally:
        child.kill()
        child.join()


class _Output(io.RawIOBase):
    def __init__(self, sender: Connection) -> None:
        self._sender = sender

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._sender.send(("output", bytes(data)))
        return len(data)


def _serve(
    work: Callable[..., object], receiver: Connection, sender: Connection, scratch: str
) -> None:
    receiver.close()  # so that a child whose parent was killed ends at its next message
    workers.begin_work()
    faulthandler.disable()
    tempfile.tempdir = scratch
    try:
        with io.BufferedWriter(_Output(sender), 1 << 16) as output:
            result = work(lambda *how_far: sender.send(("progress", how_far)), output)
        sender.send(("returned", result))
    except (EventStoreError, MemoryError, OSError, RecursionError) as error:
        sender.send(("raised", error.with_traceback(None)))  # its frames hold the memory
    except FailedError as error:
        sender.send(("failed", (error.message, error.exit_code)))
