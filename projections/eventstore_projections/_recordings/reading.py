"""A recording and its calls, as people and tools read them."""

from __future__ import annotations

from collections import defaultdict
from datetime import datetime
from functools import cached_property
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

from eventstore_projections._kit.diff import FieldChange, diff_values
from eventstore_projections._recordings.errors import summary
from eventstore_projections._recordings.forking import source_of
from eventstore_projections._recordings.journal import ENDED, CallStatus, Entry, Journal


class Call:
    """One recorded call. Its values are read when they are asked for, as plain data."""

    def __init__(self, _journal: Journal, _entry: Entry) -> None:
        self._journal = _journal
        self._entry = _entry
        self.number: int = _entry.number
        self.function: str = _entry.function
        self.parent: int | None = _entry.parent
        """The number of the call that it was made in."""
        self.status: CallStatus = _entry.status
        self.attempts: int = _entry.attempts
        self.idempotency_key: str = _entry.began.meta["key"]
        self.time: datetime = _entry.began.time
        self.seconds: float | None = _entry.ended.meta.get("seconds") if _entry.ended else None
        self.offset: int = _entry.began.offset
        self.end_offset: int | None = _entry.end_offset or None

    def __repr__(self) -> str:
        return f"<Call {self.number} of {self._journal.id!r}: {self.function}, {self.status}>"

    @property
    def arguments(self) -> dict[str, Any]:
        arguments: dict[str, Any] = self._journal.data(self._entry.began)
        return arguments

    @property
    def result(self) -> Any:
        """Of a generator, the list of its items. ``None`` if there is none."""
        return self._outcome().get("items" if self._entry.is_stream else "result")

    @property
    def error(self) -> str | None:
        """The exception's class and message."""
        return summary(self._outcome()["error"]) if self.status == "failed" else None

    def _outcome(self) -> dict[str, Any]:
        return self._journal.data(self._entry.ended) if self._entry.ended else {}

    def changes(self) -> list[FieldChange]:
        """What is new in its arguments since the function's last call, or all if there was none."""
        calls = self._journal.calls
        earlier = (calls.get(number) for number in range(self.number - 1, 0, -1))
        last = next((it for it in earlier if it and it.function == self.function), None)
        return [*diff_values(self._journal.data(last.began) if last else {}, self.arguments)]


class CallPair(NamedTuple):
    """A call of each of two recordings, in the same place. One of them may have none there."""

    one: Call | None
    other: Call | None
    difference: Literal["missing", "function", "arguments", "outcome"] | None

    def changes(self) -> list[FieldChange]:
        """From the one's arguments to the other's or, if those are the same, between outcomes."""
        if self.one is None or self.other is None or self.difference in (None, "function"):
            return []
        if self.difference == "arguments":
            return [*diff_values(self.one.arguments, self.other.arguments)]
        return [*diff_values(self.one._outcome(), self.other._outcome())]


class Recording:
    """A recording as it was when it was read."""

    def __init__(self, _journal: Journal) -> None:
        self._journal = _journal
        last = _journal.last
        self.id: str = _journal.id
        self.status: Literal["completed", "failed", "unfinished"] = (
            "unfinished"
            if last.type != ENDED
            else "failed"
            if "fatal" in last.meta
            else "completed"
        )
        """How its last block ended. An ``unfinished`` one is still running, or was stopped."""
        self.began_at: datetime = _journal.first.time
        self.updated_at: datetime = last.time
        self.forked_before: int | None = _journal.first.meta.get("before")

    def __repr__(self) -> str:
        return f"<Recording {self.id!r}: {len(self._journal.calls)} calls, {self.status}>"

    @cached_property
    def calls(self) -> list[Call]:
        """In the order in which they began."""
        return [Call(self._journal, entry) for entry in self._journal.calls.values()]

    @property
    def error(self) -> str | None:
        """The class and message of the exception that ended a ``failed`` one."""
        return summary(self._journal.data(self._journal.last)) if self.status == "failed" else None

    @property
    def forked_from(self) -> str | None:
        """The id of a fork's source, unless that has been removed."""
        return source_of(self._journal.store, self._journal.first)

    def compare(self, other: Recording) -> list[CallPair]:
        """The calls of both, side by side. The two part at the first pair with a ``difference``.

        Calls that ran at once are paired by their arguments, in whatever order they began.
        """
        ours, theirs = self.calls, _in_order_of(self.calls, other.calls)
        outcomes = self._outcomes() | other._outcomes()
        pairs = zip_longest(ours, theirs)
        return [CallPair(one, two, _difference(one, two, outcomes)) for one, two in pairs]

    def _outcomes(self) -> dict[Call, Any]:
        by_offset = {call.end_offset: call for call in self.calls if call.end_offset}
        return {by_offset[it.offset]: it.data for it in self._journal.store.events_at([*by_offset])}


def _in_order_of(ours: list[Call], theirs: list[Call]) -> list[Call]:
    """Theirs, each moved to where its like is in ours, if it may as well have begun there."""
    alike: dict[tuple[str, str], list[Call]] = defaultdict(list)
    for call in theirs:
        alike[call._entry.identity].append(call)
    left, moved = {call.number: call for call in theirs}, []
    for call in ours[: len(theirs)]:
        like = next((it for it in alike[call._entry.identity] if it.number in left), None)
        if like is None or like.parent in left or like._entry.after in left:
            like = next(iter(left.values()))
        moved.append(left.pop(like.number))
    return [*moved, *left.values()]


def _difference(
    one: Call | None, other: Call | None, outcomes: dict[Call, Any]
) -> Literal["missing", "function", "arguments", "outcome"] | None:
    if one is None or other is None:
        return "missing"
    if one.function != other.function:
        return "function"
    if one._entry.identity != other._entry.identity:
        is_same_size = one._entry.began.size_bytes == other._entry.began.size_bytes
        if not is_same_size or any(diff_values(one.arguments, other.arguments)):
            return "arguments"
    is_same = one.status == other.status
    if is_same and not any(diff_values(outcomes.get(one), outcomes.get(other))):
        return None
    return "outcome"
