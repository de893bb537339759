"""Running work in a child process. LMDB trusts its pages, so a damaged one can kill its reader."""

from __future__ import annotations

import faulthandler
import multiprocessing
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from eventstore import EventStoreError
from eventstore_tools._output import FailedError, progress

T = TypeVar("T")
Progress = Callable[[int, int], object]


class CrashError(Exception):
    def __init__(self, exit_code: int, done: int) -> None:
        cause = signal.strsignal(-exit_code) if exit_code < 0 else f"exit status {exit_code}"
        super().__init__(cause)
        self.done = done
        """The last progress that the child reported."""


def in_child(description: str, work: Callable[[Progress], T]) -> T:
    """Return what ``work`` returns, and show the progress that it reports."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_serve, args=(work, receiver, sender))
    child.start()
    sender.close()
    done = 0
    try:
        with receiver, progress(description) as show:
            while (message := receiver.recv())[0] == "progress":
                done, total = message[1]
                show(done, total)
    except EOFError:
        child.join()
        raise CrashError(child.exitcode or 0, done) from None
    finally:
        child.kill()
        child.join()
    kind, outcome = message
    if kind == "raised":
        raise outcome
    if kind == "failed":
        raise FailedError(*outcome)
    result: T = outcome
    return result


def _serve(work: Callable[[Progress], Any], receiver: Connection, sender: Connection) -> None:
    receiver.close()  # so that a child whose parent was killed ends at its next message
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears it too, and ends both
    faulthandler.disable()
    try:
        sender.send(("returned", work(lambda *how_far: sender.send(("progress", how_far)))))
    except EventStoreError as error:
        sender.send(("raised", error))
    except FailedError as error:
        sender.send(("failed", (error.message, error.exit_code)))
