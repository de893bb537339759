"""A named lock across processes and machines, kept in a row of the store.

The row holds a random token, a deadline and the holder's process. The holder renews the deadline in
the background. Another may take the lock once the deadline has passed, or at once if it can see
that the process is gone. So a holder that was only paused may find that it has lost the lock, and
no check beforehand can rule that out. Its writes therefore compare the token within their own
commit.

Holding a lock is no part of history, so it makes no events, and the row holds only a hash of the
name.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from datetime import timedelta
from typing import Any, Self

from eventstore._aio.steps import IN_A_THREAD, Delay, Steps, run, run_async
from eventstore._aio.workers import to_its_end
from eventstore._errors import BusyError, EventStoreError, LeaseLostError
from eventstore._format import rows
from eventstore._format.values import decode, encode
from eventstore._log import tables
from eventstore._log.log import Log
from eventstore._os.identity import is_alive, this_process
from eventstore._os.scheduler import TaskGroup
from eventstore.backends import ROWS, Reader, Writer

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.005, 0.25


class Lock:
    """Held for a ``with`` or an ``async with`` block. ``BusyError`` if it cannot be had in time."""

    def __init__(
        self, _log: Log, _tasks: TaskGroup, _name: str, _timeout: float, _lease: float
    ) -> None:
        self._log = _log
        self._name = _name
        self._timeout = _timeout
        self._lease = _lease
        self._key = rows.LOCK + rows.name_id(_name)
        self._token: bytes | None = None
        self._pid = os.getpid()
        self._renewed_at = 0.0
        self._renewal = _tasks.add(self._renew, _lease / 3)
        _tasks.at_close.add(self._release)

    def __enter__(self) -> Self:
        return run(self._entered())

    def __exit__(self, *_: object) -> None:
        self._release()

    async def __aenter__(self) -> Self:
        return await run_async(self._entered())

    async def __aexit__(self, *_: object) -> None:
        await to_its_end(self._release, copy_context())

    def _entered(self) -> Steps[Self]:
        if not (yield from self._acquire(self._timeout)):
            raise BusyError(f"Someone else holds {self._name:.250}. Leave it to them, or wait.")
        return self

    def _acquire(self, timeout_seconds: float) -> Steps[bool]:
        ends, pause = time.monotonic() + timeout_seconds, _FIRST_PAUSE_SECONDS
        yield IN_A_THREAD
        while not (self._log.read(self._is_free) and self._put_if(self._is_free, os.urandom(8))):
            if (left := ends - time.monotonic()) <= 0:
                return False
            yield Delay(min(pause, left))
            yield IN_A_THREAD
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        try:
            self._pid = os.getpid()
            self._renewal.repeat()
            yield Delay(0)  # where a task that was cancelled meanwhile is stopped
        except BaseException:
            self._release()
            raise
        return True

    def _holder(self, txn: Reader) -> Any:
        row = tables.get_row(txn, self._key)
        return None if row is None else decode(row)

    def _is_free(self, txn: Reader) -> bool:
        if (holder := self._holder(txn)) is None:
            return True
        return is_alive(holder["process"]) is False or holder["until"] <= self._log.backend.now()

    def _is_held_in_this_process(self) -> bool:
        holder = self._log.read(self._holder)
        return holder is not None and holder["process"] == this_process()

    def _is_ours(self, txn: Reader) -> bool:
        return self._is_ours_by(tables.get_row(txn, self._key))

    def _is_ours_by(self, row: bytes | None) -> bool:
        return row is not None and decode(row)["token"] == self._token

    def _put_if(self, may: Callable[[Reader], bool], token: bytes | None) -> bool:
        started, process = time.monotonic(), this_process()

        def put(txn: Writer) -> bool:
            if not may(txn):
                return False
            until = self._log.backend.now() + timedelta(seconds=self._lease)
            holder = {"token": token, "until": until, "process": process}
            tables.put_rows(txn, [(self._key, encode(holder))])
            return True

        is_held = self._log.write(put)
        self._token, self._renewed_at = token if is_held else None, started
        return is_held

    def _renew(self) -> None:
        if not self._put_if(self._is_ours, self._token):
            self._renewal.stop()

    def _is_still_held(self) -> bool:
        """Without asking the store, while the lease cannot have run out."""
        if self._token is not None and time.monotonic() - self._renewed_at >= self._lease:
            self._renew()
        return self._token is not None

    def check(self) -> None:
        """Raise ``LeaseLostError`` unless it is held. Within ``atomically``, that is sure."""
        if not self._log.read(self._is_ours):
            raise self._lost()

    def _lost(self) -> LeaseLostError:
        return LeaseLostError(
            f"This no longer holds {self._name:.250}, and may write nothing more. Someone else may "
            "have gone on with the work."
        )

    def _release(self) -> None:
        def delete(txn: Writer) -> None:
            if self._is_ours(txn):
                txn.delete(ROWS, [self._key])

        self._renewal.stop()
        if self._token is not None and self._pid == os.getpid():  # not a forked child
            with suppress(EventStoreError):  # the lease then runs out by itself
                self._log.write(delete)
        self._token = None
