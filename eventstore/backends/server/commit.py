"""However often a write is attempted, at most one of its attempts is committed.

If a connection is lost during a commit, nobody knows the outcome. So each commit leaves a
*receipt*. Once the writer has the lock again, its old transaction has ended one way or the other,
and the receipt says which.

An optimistic commit is one message, which may still be on its way by then. But it holds only while
the head has the token that it expects. So the writer that finds no receipt commits a new token
before it goes on.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from eventstore._errors import EventStoreError, StorageError
from eventstore.backends.server.driver import Interrupted
from eventstore.backends.server.transaction import Transaction
from eventstore.backends.server.view import Unknown

T = TypeVar("T")

RECEIPTS = 254
"""A table of our own. The key is a day and a writer; the value names the writer's last commit."""


class Receipt(NamedTuple):
    key: bytes
    value: bytes

    def is_stored(self, txn: Transaction) -> bool:
        if txn.get_many(RECEIPTS, [self.key]) == [self.value]:
            return True
        if self.key < _day_key(txn.now().toordinal() - 1):
            raise StorageError("The receipt of a commit has expired.")
        return False


class Receipts:
    """One writer's."""

    def __init__(self) -> None:
        self._writer_id = os.urandom(8)
        self._swept_day = 0

    def leave(self, txn: Transaction, is_optimistic: bool) -> Receipt:
        today = txn.now().toordinal()
        if today != self._swept_day:
            if is_optimistic:
                raise Unknown
            txn.clear(RECEIPTS, b"", _day_key(today - 1))
            self._swept_day = today
        receipt = Receipt(_day_key(today) + self._writer_id, os.urandom(8))
        txn.put(RECEIPTS, [receipt])
        return receipt


def _day_key(day: int) -> bytes:
    return day.to_bytes(4)


class Commit(Generic[T]):
    def __init__(
        self, work: Callable[[Transaction], T], receipts: Receipts, is_optimistic: bool
    ) -> None:
        self._work = work
        self._receipts = receipts
        self._is_optimistic = is_optimistic
        self._unconfirmed: Receipt | None = None
        self._may_yet_arrive = False
        self._refusal: EventStoreError | None = None

    @property
    def is_in_doubt(self) -> bool:
        return self._unconfirmed is not None

    def attempt(self, txn: Transaction) -> T:
        needed = Unknown()
        if self._is_optimistic and txn.can_be_optimistic:
            self._is_optimistic = False
            try:
                self._result = self._work(txn)
                receipt = self._receipts.leave(txn, is_optimistic=True)
            except Unknown as unknown:
                needed = unknown
            except EventStoreError:
                pass  # the cause may be what was carried; if not, it comes again
            else:
                self._unconfirmed, self._may_yet_arrive = receipt, True
                if self._confirm(txn.commit_optimistically):
                    return self._result
                self._unconfirmed, self._may_yet_arrive = None, False
        txn.lock(needed)
        if self._unconfirmed is not None and self._was_committed(txn, self._unconfirmed):
            return self._result
        self._result = self._work(txn)
        pending = self._receipts.leave(txn, is_optimistic=False) if txn.has_changed else None
        txn.prepare()
        self._unconfirmed = pending
        self._confirm(txn.commit)
        return self._result

    def _confirm(self, commit: Callable[[], bool | None]) -> bool | None:
        try:
            return commit()
        except StorageError as error:
            if self._unconfirmed is None:
                raise
            self._refusal = error  # even that may have come after the commit
            raise Interrupted(error) from error

    def _was_committed(self, txn: Transaction, receipt: Receipt) -> bool:
        if receipt.is_stored(txn):
            txn.commit()  # what a transaction saw is durable once it has committed
            return True
        refusal = self._refusal
        if self._may_yet_arrive and refusal is None:
            txn.commit()
            self._unconfirmed, self._may_yet_arrive = None, False
            raise Interrupted("the commit was lost on its way")
        self._unconfirmed, self._may_yet_arrive, self._refusal = None, False, None
        if refusal is not None:
            raise refusal
        return False
