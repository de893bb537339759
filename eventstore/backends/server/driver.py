"""What a database server must supply: one ordered map of bytes, and a head to lock for each log.

No method here raises a driver's exception. A failure that time may cure is ``Interrupted``; any
other is an ``EventStoreError``.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple, Protocol, runtime_checkable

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


class Outdated(Interrupted):
    """A read that held no snapshot has met a later commit than the one that it began with."""


class Busy(Interrupted):
    """The server is well, but another transaction has a lock that this one needs."""


class Head(NamedTuple):
    name: str
    format: int


class Scan(NamedTuple):
    low: bytes
    high: bytes
    limit: int
    reverse: bool = False
    follow: bool = False
    """Each key ends with an offset, whose record is wanted too if that costs no further request."""
    keys_only: bool = False


class Answer(NamedTuple):
    items: dict[bytes, bytes]
    """Those of the keys that are there, and the records that were followed."""
    scans: list[list[Item]]
    token: bytes | None = None
    """Of the last transaction that committed. A snapshot need not give it."""
    time: datetime | None = None
    """By the server's clock. A writer's first answer must have it."""


class Change(NamedTuple):
    """The ranges are cleared first. No key is both put and deleted."""

    items: Sequence[Item]
    deleted: Sequence[bytes]
    cleared: Sequence[Range]


class Session(Protocol):
    """One transaction on one log. What needs no answer may wait for the next request."""

    has_one_message_fetch: bool
    """Whether ``fetch`` is one round trip, whatever it is asked."""

    def hold(self) -> None:
        """From now on, read one snapshot. Until then, each ``fetch`` may see a later commit."""

    def lock(self, token: bytes) -> None:
        """Wait for the log's head, and leave this transaction's token in it."""

    def fetch(self, keys: Sequence[bytes], scans: Sequence[Scan]) -> Answer: ...

    def now(self) -> datetime: ...

    def size_bytes(self, low: bytes, high: bytes) -> int: ...

    def change(self, change: Change) -> None: ...

    def commit(self) -> None:
        """Make the changes durable, and tell those who listen."""

    def end(self) -> None:
        """Roll back what is not committed, and give up the connection. It never fails."""


@runtime_checkable
class OptimisticSession(Protocol):
    def commit_if(
        self, previous: bytes, token: bytes, time: datetime, change: Change
    ) -> datetime | None:
        """Lock, change and commit in one message; and return the server's time if that was done.

        It is done only if ``previous`` is still the head's token and ``time`` is about right by the
        server's clock, and not before that has reached it.
        """


class Driver(Protocol):
    """The connections to one database."""

    def __init__(self, endpoint: Endpoint) -> None: ...

    def find(self, log_id: bytes) -> Head | None: ...

    def create(self, log_id: bytes, head: Head) -> None:
        """Make the tables and the head, unless another process has."""

    def session(self, log_id: bytes, *, write: bool) -> Session:
        """It sees every commit that has returned."""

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
