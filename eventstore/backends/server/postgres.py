"""PostgreSQL, through psycopg.

Statements that need no answer wait, and travel in one message with the next that does. Nothing is
prepared or set beyond a transaction, so any pooler can stand in between.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from eventstore._errors import (
    FormatError,
    InvalidInputError,
    StorageError,
    closed_error,
)
from eventstore.backends.interface import Item
from eventstore.backends.server.address import Endpoint
from eventstore.backends.server.driver import (
    CONNECT_SECONDS,
    LISTEN_SLICE_SECONDS,
    Head,
    Interrupted,
    Lock,
    Range,
    Unreachable,
    head_is_gone,
    lock_timed_out,
    one_line,
    refused,
)

Connection = psycopg.Connection[tuple[Any, ...]]

_TABLES = """
    CREATE TABLE IF NOT EXISTS eventstore_logs (
        id bytea PRIMARY KEY, name text NOT NULL, format integer NOT NULL,
        token bytea, previous_token bytea);
    CREATE TABLE IF NOT EXISTS eventstore_items (key bytea PRIMARY KEY, value bytea NOT NULL)"""
_CREATION_LOCK = int.from_bytes(b"evtstore")

# Stale statistics must not make a page of a range cost a sort of all of it.
_BY_INDEX = "SET LOCAL enable_sort = off; SET LOCAL enable_seqscan = off; SET LOCAL jit = off"
_BEGIN_READ = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_BY_INDEX}"
_BEGIN_WRITE = f"BEGIN ISOLATION LEVEL READ COMMITTED; {_BY_INDEX}"
_INSIST_ON_SYNC = (
    "CASE current_setting('synchronous_commit') "
    "WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END"
)
_NOW = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint"
_LAST = (
    "SELECT key, value FROM eventstore_items WHERE key >= {} AND key < {} ORDER BY key DESC LIMIT 1"
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_DEFAULTS = {
    "connect_timeout": CONNECT_SECONDS,
    "fallback_application_name": "eventstore",
    "client_encoding": "UTF8",
    # A server that has vanished sends no word of it.
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 5,
    "tcp_user_timeout": 15_000,
}
# SQLSTATEs of a lost connection, a rolled-back or stalled transaction, and a server going down.
_TRANSIENT = ("08", "40", "25P03", "57P")
_LOCK_NOT_AVAILABLE, _NO_TABLE, _NO_COLUMN = "55P03", "42P01", "42703"


class _NoTables(StorageError):
    pass


class _Held(threading.local):
    connections = 0


class Postgres:
    """Its own small pool: ``psycopg_pool`` hides why a connection failed, and cannot be forked.

    It admits ``pool_size`` threads. One that has a connection gets the next without waiting: if all
    waited for a second, as backups between two logs would, none would give back its first.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        try:
            self._options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(endpoint.url)
        except (psycopg.Error, UnicodeError) as error:
            raise InvalidInputError(f"The store's URL is wrong: {one_line(error)}.") from None
        self._free = threading.Semaphore(endpoint.pool_size)
        self._held = _Held()
        self._idle: list[Connection] = []
        self._is_closed = False

    def _connect(self) -> Connection:
        if self._is_closed:
            raise closed_error()
        try:
            options: dict[str, Any] = {**self._options, **dict(self.endpoint.secrets)}
            return psycopg.connect(autocommit=True, prepare_threshold=None, **options)
        except (psycopg.Error, UnicodeError) as error:
            raise Unreachable(str(error)) from None

    def take(self) -> Connection:
        if not (
            self._held.connections or self._free.acquire(True, self.endpoint.lock_wait_seconds)
        ):
            raise StorageError(f"Every connection to {self.endpoint.url} is busy. Raise pool_size.")
        self._held.connections += 1
        try:
            with contextlib.suppress(IndexError):
                return self._idle.pop()
            return self._connect()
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
            self._close_idle(0 if connection.closed or self._is_closed else self.endpoint.pool_size)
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

    def translate(self, error: psycopg.Error) -> BaseException:
        state, cause = error.sqlstate, error.diag.message_primary or error
        if state is None or state.startswith(_TRANSIENT):
            return Interrupted(cause)
        if state == _LOCK_NOT_AVAILABLE:
            return lock_timed_out(self.endpoint)
        if state == _NO_TABLE:
            return _NoTables(f"The store's tables are missing from {self.endpoint.url}.")
        if state == _NO_COLUMN:
            return FormatError(f"The tables at {self.endpoint.url} are not a store's: {cause}.")
        return refused(self.endpoint, cause)

    def session(self, *, write: bool) -> _Session:
        return _Session(self, _BEGIN_WRITE if write else _BEGIN_READ)

    def _run(self, statements: str, begin: str = _BEGIN_WRITE) -> list[tuple[Any, ...]]:
        session = _Session(self, begin)
        try:
            return session.ask(statements)
        finally:
            session.end()

    def find(self, log_id: bytes) -> Head | None:
        try:
            found = self._run(f"SELECT name, format FROM eventstore_logs WHERE id = {_hex(log_id)}")
        except _NoTables:
            return None
        return Head(*found[0]) if found else None

    def create(self, log_id: bytes, head: Head) -> None:
        values = f"{_hex(log_id)}, convert_from({_hex(head.name.encode())}, 'UTF8'), {head.format}"
        insert = f"INSERT INTO eventstore_logs VALUES ({values}) ON CONFLICT DO NOTHING; COMMIT"
        try:
            self._run(insert)
        except _NoTables:  # only now, as a user who may not create tables can still add a log
            self._run(f"SELECT pg_advisory_xact_lock({_CREATION_LOCK}); {_TABLES}; {insert}")

    def reclaim(self) -> None:
        """For a user who does not own the table this does nothing, and autovacuum will."""
        self._run("VACUUM (SKIP_LOCKED) eventstore_items", begin="")

    def listen(self) -> Iterator[bytes | None]:
        try:
            with contextlib.closing(self._connect()) as connection:
                connection.execute("LISTEN eventstore")
                while True:
                    for notice in connection.notifies(timeout=LISTEN_SLICE_SECONDS):
                        with contextlib.suppress(ValueError):  # anybody can use the channel
                            yield bytes.fromhex(notice.payload)
                    yield None
        except psycopg.Error as error:
            raise self.translate(error) from error


class _Session:
    def __init__(self, driver: Postgres, begin: str) -> None:
        self._driver = driver
        self._connection: Connection | None = None
        self._waiting = [begin]
        self._has_waiting_change = False
        self._log_id = b""

    def _send(self, statements: str) -> list[tuple[Any, ...]]:
        """The rows of the last statement."""
        if self._connection is None:
            self._connection = self._driver.take()
        try:
            cursor = self._connection.execute(statements.encode())
            while cursor.nextset():
                pass
            return cursor.fetchall() if cursor.rownumber is not None else []
        except psycopg.Error as error:
            raise self._driver.translate(error) from error

    def ask(self, statement: str) -> list[tuple[Any, ...]]:
        waiting, self._waiting, self._has_waiting_change = self._waiting, [], False
        return self._send("; ".join([*waiting, statement]))

    def lock(self, log_id: bytes, token: bytes, records: Range) -> Lock:
        self._log_id, endpoint = log_id, self._driver.endpoint
        stall_ms, is_ours = round(1000 * endpoint.stall_seconds), f"id = {_hex(log_id)}"
        # The last statement takes a snapshot of its own, which holds the previous writer's commit.
        found = self.ask(
            f"SET LOCAL idle_in_transaction_session_timeout = {stall_ms}; "
            f"SET LOCAL tcp_user_timeout = {stall_ms}; "
            f"SET LOCAL lock_timeout = {round(1000 * endpoint.lock_wait_seconds)}; "
            f"UPDATE eventstore_logs SET previous_token = token, token = {_hex(token)} "
            f"WHERE {is_ours} RETURNING {_INSIST_ON_SYNC}; "
            f"SELECT {_NOW}, previous_token, key, value FROM eventstore_logs "
            f"LEFT JOIN ({_LAST.format(*map(_hex, records))}) last ON true WHERE {is_ours}"
        )
        if not found:
            raise head_is_gone(endpoint)
        time_us, previous_token, key, value = found[0]
        return Lock(_time(time_us), previous_token, key and (key, value))

    def now(self) -> datetime:
        return _time(self._send(f"SELECT {_NOW}")[0][0])

    def get_many(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        return dict(self.ask(f"SELECT key, value FROM eventstore_items WHERE {_among(keys)}"))

    def scan(self, low: bytes, high: bytes, limit: int, reverse: bool) -> list[Item]:
        return self.ask(
            f"SELECT key, value FROM eventstore_items WHERE {_within(low, high)} "
            f"ORDER BY key {'DESC' if reverse else 'ASC'} LIMIT {limit:d}"
        )

    def last_of(self, ranges: Sequence[Range]) -> list[Item | None]:
        rows = ", ".join(
            f"({n}, {_hex(low)}, {_hex(high)})" for n, (low, high) in enumerate(ranges)
        )
        found: list[Item | None] = [None] * len(ranges)
        for n, key, value in self.ask(
            f"SELECT n, key, value FROM (VALUES {rows}) ranges (n, low, high), "
            f"LATERAL ({_LAST.format('low', 'high')}) last"
        ):
            found[n] = key, value
        return found

    def size_bytes(self, low: bytes, high: bytes) -> int:
        total = "coalesce(sum(pg_column_size(key) + pg_column_size(value)), 0)"
        return int(
            self.ask(f"SELECT {total} FROM eventstore_items WHERE {_within(low, high)}")[0][0]
        )

    def change(self, items: Sequence[Item], deleted: Sequence[bytes]) -> None:
        if self._has_waiting_change:  # so that a message holds one change, whose size is bounded
            self.ask("")
        self._has_waiting_change = True
        if deleted:
            self._waiting.append(f"DELETE FROM eventstore_items WHERE {_among(deleted)}")
        if items:
            rows = ", ".join(f"({_hex(key)}, {_hex(value)})" for key, value in items)
            self._waiting.append(
                f"INSERT INTO eventstore_items VALUES {rows} "
                "ON CONFLICT (key) DO UPDATE SET value = excluded.value"
            )

    def clear(self, low: bytes, high: bytes) -> None:
        self.ask(f"DELETE FROM eventstore_items WHERE {_within(low, high)}")

    def commit(self) -> None:
        # Within the transaction, NOTIFY would hold a lock of the whole server while the disk syncs.
        self.ask(f"COMMIT; NOTIFY eventstore, '{self._log_id.hex()}'")

    def end(self) -> None:
        connection, self._connection = self._connection, None
        if connection is None:
            return
        try:
            status = connection.pgconn.transaction_status
            if status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                with contextlib.suppress(psycopg.Error):
                    connection.rollback()
        finally:
            self._driver.give_back(connection)


def _hex(data: bytes) -> str:
    """The only way that data enters a statement. Whatever it holds, it is digits there."""
    return rf"E'\\x{data.hex()}'::bytea"


def _among(keys: Sequence[bytes]) -> str:
    return f"key IN ({', '.join(map(_hex, keys))})"


def _within(low: bytes, high: bytes) -> str:
    return f"key >= {_hex(low)} AND key < {_hex(high)}"


def _time(time_us: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time_us)
