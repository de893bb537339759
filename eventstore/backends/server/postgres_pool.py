"""Connections to PostgreSQL: finding the primary, waiting for answers, and the pool.

Each host is asked whether it is a standby. libpq's ``target_session_attrs`` would not do: it
believes what a pooler remembers of its first connection to the server, long after a failover.
"""

from __future__ import annotations

import contextlib
import re
import select
import socket
import sys
import threading
import time
from typing import Any, TypeVar, cast
from urllib.parse import unquote

import psycopg
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_attempts, conninfo_to_dict
from psycopg.pq import Conninfo, TransactionStatus
from psycopg.waiting import Wait

from eventstore._errors import StorageError, closed_error
from eventstore.backends.server.address import Endpoint
from eventstore.backends.server.driver import CONNECT_SECONDS, Unreachable, wrong_url

T = TypeVar("T")

_DEFAULTS = {
    "connect_timeout": CONNECT_SECONDS,
    "fallback_application_name": "eventstore",
    # A server that has vanished sends no word of it.
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 5,
    "tcp_user_timeout": 15_000,
}
_ASKS_FOR_STANDBY = ("standby", "prefer-standby", "read-only")
_WRAPPING = re.compile(r"^connection (failed|is bad): |\s+Is the server running on that host.*")


class Connection(psycopg.Connection[tuple[Any, ...]]):
    """It gives up on a silent server. Keepalives cannot: the kernel answers them for a hung one."""

    answer_seconds: float
    is_standby: bool
    is_pooled: bool
    """A pooler stands in between, and may give each transaction another session."""

    def wait(self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        return super().wait(self._unless_silent(gen), *args, **kwargs)

    def _unless_silent(self, exchange: PQGen[T]) -> PQGen[T]:
        """psycopg resumes an exchange when bytes can move, and ten times a second if none can."""
        try:
            wanted, moved_at = next(exchange), time.monotonic()
            while True:
                ready = yield wanted
                can_move = self._can_move(wanted)  # early psycopg 3.2 is always ``ready``
                if not can_move and time.monotonic() - moved_at > self.answer_seconds:
                    raise psycopg.OperationalError(
                        f"the server gave no answer for {self.answer_seconds:g} seconds"
                    )
                wanted = exchange.send(ready)
                if can_move:
                    moved_at = time.monotonic()
        except StopIteration as end:
            return cast(T, end.value)

    def _can_move(self, wanted: Wait) -> bool:
        if sys.platform == "win32":  # which has no poll
            ours = [self.fileno()]
            return any(select.select(ours, ours if wanted & Wait.W else [], ours, 0))
        poll = select.poll()
        poll.register(self.fileno(), select.POLLIN | (select.POLLOUT if wanted & Wait.W else 0))
        return bool(poll.poll(0))


class _Held(threading.local):
    connections = 0


class Pool:
    """A small one of our own: ``psycopg_pool`` hides why a connection failed, and cannot be forked.

    It admits ``pool_size`` threads. One that has a connection gets the next without waiting: if all
    waited for a second, as backups between two logs would, none would give back its first.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        try:
            given = conninfo_to_dict(endpoint.url) | {"client_encoding": "UTF8"}
            from_environment = {
                option.keyword.decode(): option.val.decode()
                for option in Conninfo.get_defaults()
                if option.val and option.val != option.compiled
            }
        except (psycopg.Error, UnicodeError) as error:
            raise wrong_url(error) from None
        defaults = {k: v for k, v in _DEFAULTS.items() if k not in from_environment}
        self._options: dict[str, Any] = defaults | given
        settings = from_environment | given
        self._wants_standby = settings.get("target_session_attrs") in _ASKS_FOR_STANDBY
        has_one_host = "," not in f"{settings.get('host')}{settings.get('hostaddr')}"
        self.accepts_standby = self._wants_standby or has_one_host
        """If the URL asks for one, or if its only host has never been seen to be the primary."""
        self._free = threading.Semaphore(endpoint.pool_size)
        self._held = _Held()
        self._idle: list[Connection] = []
        self._is_closed = False

    def connect(self) -> Connection:
        """A connection that is no part of the pool."""
        if self._is_closed:
            raise closed_error()
        try:
            attempts = conninfo_attempts(self._options)
        except (psycopg.Error, UnicodeError) as error:
            raise Unreachable(f"cannot resolve host: {error}") from None
        failures, second_best = [], None
        for attempt in attempts:
            try:
                connection = self._open(attempt)
            except (psycopg.Error, OSError, UnicodeError) as error:
                failures.append(_WRAPPING.sub("", str(error)))
                continue
            if connection.is_standby == self._wants_standby:
                self.accepts_standby = self._wants_standby
                return connection
            with contextlib.closing(connection):
                role = "a standby" if connection.is_standby else "the primary"
                failures.append(f"{connection.info.host}:{connection.info.port} is {role}")
                found = connection.info.get_parameters()
            is_list = "," in found.get("host", "") and "target_session_attrs" not in attempt
            if is_list and not self._wants_standby:
                self.accepts_standby = False  # a service file names the hosts: only libpq sees them
                attempts.append(attempt | {"target_session_attrs": "primary"})
            second_best = second_best or attempt
        if second_best and self.accepts_standby:
            with contextlib.suppress(psycopg.Error, OSError):
                return self._open(second_best)
        raise Unreachable("; ".join(failures))

    def _open(self, attempt: dict[str, Any]) -> Connection:
        socket.socket().close()  # without a descriptor to spare, libpq would fail and not say why
        options: dict[str, Any] = attempt | {k: unquote(v) for k, v in self._endpoint.secrets}
        connection = Connection.connect(autocommit=True, prepare_threshold=None, **options)
        try:
            connection.answer_seconds = self._endpoint.answer_seconds
            ((connection.is_standby, process),) = connection.execute(
                "SELECT pg_is_in_recovery(), pg_backend_pid()"
            )
            connection.is_pooled = process != connection.info.backend_pid  # it makes one up
        except BaseException:
            connection.close()
            raise
        return connection

    def take(self) -> Connection:
        endpoint = self._endpoint
        if not (self._held.connections or self._free.acquire(True, endpoint.lock_wait_seconds)):
            raise StorageError(f"Every connection to {endpoint.url} is busy. Raise pool_size.")
        self._held.connections += 1
        try:
            with contextlib.suppress(IndexError):
                return self._idle.pop()
            connection = self.connect()
            connection.pgconn.notify_handler = None  # or another's LISTEN, left in a pooler, leaks
            return connection
        except BaseException:
            self._release()
            raise

    def give_back(self, connection: Connection) -> None:
        try:
            if connection.pgconn.transaction_status == TransactionStatus.IDLE:
                self._idle.append(connection)
            else:
                connection.close()
            # Where one is lost, the others may be too.
            self._close_idle(
                0 if connection.closed or self._is_closed else self._endpoint.pool_size
            )
        finally:
            self._release()

    def _release(self) -> None:
        self._held.connections -= 1
        if not self._held.connections:
            self._free.release()

    def _close_idle(self, keep: int = 0) -> None:
        with contextlib.suppress(IndexError):
            while len(self._idle) > keep:
                self._idle.pop().close()

    def close(self) -> None:
        self._is_closed = True
        self._close_idle()
