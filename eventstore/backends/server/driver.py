"""What a database server must supply: one ordered map of bytes, and a head to lock for each log.

No method here raises a driver's exception. A failure that time may cure is ``Interrupted``; any
other is an ``EventStoreError``.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple, Protocol

from eventstore._errors import InvalidInputError, StorageError, StoreNotFoundError
from eventstore.backends.interface import Item
from eventstore.backends.server.address import Endpoint
from eventstore.backends.server.advice import explain, one_line

Range = tuple[bytes, bytes]

CONNECT_SECONDS = 4
LISTEN_SLICE_SECONDS = 0.5


class Interrupted(BaseException):
    """The transaction is lost, and must run again. No ``except Exception`` may stop it."""

    is_unwinding = False
    """Its transaction has yet to end: one on another log, nested in that, must let it pass."""


class Unreachable(Interrupted):
    """No connection could be made."""


class Busy(Interrupted):
    """The server is well, but another transaction has a lock that this one needs."""


class Head(NamedTuple):
    name: str
    format: int


class Lock(NamedTuple):
    time: datetime
    """By the server's clock."""
    previous_token: bytes | None
    """The token of the last transaction that committed."""
    last_record: Item | None = None
    """Given if that costs no further request."""


class Session(Protocol):
    """One transaction. A change may be held back, to travel with the next request."""

    def lock(self, log_id: bytes, token: bytes, records: Range) -> Lock:
        """Wait for a log's head, and leave this transaction's token in it."""

    def now(self) -> datetime: ...

    def get_many(self, keys: Sequence[bytes]) -> dict[bytes, bytes]: ...

    def scan(self, low: bytes, high: bytes, limit: int, reverse: bool) -> list[Item]: ...

    def last_of(self, ranges: Sequence[Range]) -> list[Item | None]: ...

    def size_bytes(self, low: bytes, high: bytes) -> int: ...

    def change(self, items: Sequence[Item], deleted: Sequence[bytes]) -> None:
        """No key is named twice."""

    def clear(self, low: bytes, high: bytes) -> None: ...

    def commit(self) -> None:
        """Make the changes durable, and tell those who listen."""

    def end(self) -> None:
        """Roll back what is not committed, and give up the connection. It never fails."""


class Driver(Protocol):
    """The connections to one database."""

    def __init__(self, endpoint: Endpoint) -> None: ...

    def find(self, log_id: bytes) -> Head | None: ...

    def create(self, log_id: bytes, head: Head) -> None:
        """Make the tables and the head, unless another process has."""

    def session(self, *, write: bool) -> Session:
        """One that only reads sees a snapshot, which holds every commit that has returned."""

    def listen(self) -> Iterator[bytes | None]:
        """The id of each log that commits, and ``None`` after each slice of silence."""

    def reclaim(self) -> None:
        """Have the server reuse the space of what was deleted."""

    def close(self) -> None: ...


def wrong_url(cause: object) -> InvalidInputError:
    return InvalidInputError(f"The store's URL is wrong: {one_line(cause)}.")


def refused(endpoint: Endpoint, cause: object) -> StorageError:
    return StorageError(f"The server at {endpoint.url} refused: {explain(cause)}")


def lock_timed_out(endpoint: Endpoint) -> StorageError:
    return StorageError(
        f"Another transaction kept the log at {endpoint.url} locked for "
        f"{endpoint.lock_wait_seconds:g} seconds. Retry, or look for one that is long, or that "
        "waits for a standby."
    )


def head_is_gone(endpoint: Endpoint) -> StoreNotFoundError:
    return StoreNotFoundError(
        f"The log at {endpoint.url} was deleted, or lost in a failover, while it was open."
    )
