"""LangGraph's long-term memory: a stream for each item, whose last event is its whole state.

    $memory/<label>/…/<key>    $MemoryPut and $MemoryRefreshed (the data is the value),
                               $MemoryDeleted

Searches come in InMemoryStore's order, which an update or a refresh leaves as it is: namespaces by
their first item ever, then items by creation. For that, events hand on two offsets in their
metadata: ``first``, of the stream's first put, and ``created``, of the put that made this item.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import islice, takewhile
from typing import Any

from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
    validate_op_namespace,
)

from eventstore import (
    Event,
    HistoryPrunedError,
    InvalidInputError,
    NewEvent,
    Store,
    stream_name,
    stream_parts,
)
from eventstore.toolkit import Aio, to_seconds
from eventstore_projections._kit.attribution import attributed
from eventstore_projections._kit.deadlines import EXPIRES_AT, deadline_of, has_expired
from eventstore_projections._kit.expiry import SWEEP_SECONDS, Sweeper
from eventstore_projections._memories.kind import MEMORY_EXPIRY
from eventstore_projections.langgraph._opening import FromConnString

PUT, REFRESHED, DELETED = "$MemoryPut", "$MemoryRefreshed", "$MemoryDeleted"

_REFRESHES_PER_TTL = 100  # so that an item that is read all the time has a bounded history
_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_EQUALITIES = {"$eq": operator.eq, "$ne": operator.ne}


class EventLogMemoryStore(FromConnString, BaseStore):
    """A ``BaseStore`` in the log, for sync and async graphs. TTLs are in minutes."""

    supports_ttl = True

    def __init__(self, store: Store, *, ttl: TTLConfig | None = None) -> None:
        self.store = self._checked(store)
        self.ttl_config = ttl
        _seconds((ttl or {}).get("default_ttl"), "default_ttl")
        interval = _seconds((ttl or {}).get("sweep_interval_minutes"), "sweep_interval_minutes")
        self._sweeper = Sweeper.of(store, MEMORY_EXPIRY, interval or SWEEP_SECONDS).begin()

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Reads see the items as they were before the batch; its writes are one commit."""
        now = self.store.now()
        results: list[Result] = []
        puts: dict[str, PutOp] = {}
        read: list[Event] = []
        for op in ops:
            validate_op_namespace(op)
            if isinstance(op, PutOp):
                puts[_stream(op.namespace, op.key)] = op
                results.append(None)
            elif isinstance(op, GetOp):
                last = self.store.last(_stream(op.namespace, op.key))
                found = [last] if last and _is_live(last, now) else []
                results.append(Item(**_item_fields(found[0])) if found else None)
                read += found if op.refresh_ttl else []
            elif isinstance(op, SearchOp):
                found = self._search(op, now)
                results.append([SearchItem(**_item_fields(event)) for event in found])
                read += found if op.refresh_ttl else []
            elif isinstance(op, ListNamespacesOp):
                results.append(self._namespaces(op, now))
            else:
                raise InvalidInputError(f"{type(op).__name__} is not an operation of a store.")
        stale = [] if self.store.readonly else [e for e in read if _needs_refresh(e, now)]
        if puts or stale:
            self.store.atomically(lambda: self._write(puts, stale, now))
            self._sweeper.wrote()
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        results: list[Result] = await Aio(self).batch(list(ops))
        return results

    def sweep_ttl(self) -> int:
        """Prune what has expired now, and say how many events went. Writers do so unasked."""
        return MEMORY_EXPIRY.prune(self.store)

    def _write(self, puts: dict[str, PutOp], stale: list[Event], read_at: datetime) -> None:
        now, head = self.store.now(), self.store.head
        events: list[NewEvent] = []
        for stream, op in puts.items():
            last = self.store.last(stream, data=False)
            if new := _to_put(stream, op, last, now, head + len(events) + 1):
                events.append(new)
        for stream, event in {event.stream: event for event in stale}.items():
            last = self.store.last(stream, data=False)
            if stream not in puts and last is not None and last.offset == event.offset:
                kept = {name: value for name, value in event.meta.items() if name != "session"}
                kept[EXPIRES_AT] = read_at + timedelta(seconds=kept["ttl_seconds"])
                events.append(NewEvent(stream, REFRESHED, event.data, meta=attributed(kept)))
        self.store.append_many(events)

    def _lasts(self, prefix: tuple[str, ...]) -> list[Event]:
        """Each item's last event, without its value."""
        start = _stream(prefix, "")
        try:
            return list(self.store.latest(start, data=False))
        except HistoryPrunedError:  # a sweep overtook the read
            lasts = (self.store.last(stream, data=False) for stream in self.store.streams(start))
            return [last for last in lasts if last is not None]

    def _search(self, op: SearchOp, now: datetime) -> list[Event]:
        _check_filter(op.filter or {})
        lasts = self._lasts(op.namespace_prefix)
        began: dict[tuple[str, ...], int] = {}
        for last in sorted(lasts, key=lambda last: last.meta["first"]):
            began.setdefault(_namespace(last), last.meta["first"])
        live = [last for last in lasts if _is_live(last, now)]
        live.sort(key=lambda last: (began[_namespace(last)], last.meta["created"]))
        if not op.filter:
            return list(self.store.events_at(last.offset for last in _page(live, op)))
        events = self.store.events_at(last.offset for last in live)
        return _page((event for event in events if _has_fields(event.data, op.filter)), op)

    def _namespaces(self, op: ListNamespacesOp, now: datetime) -> list[tuple[str, ...]]:
        conditions = op.match_conditions or ()
        path = next((c.path for c in conditions if c.match_type == "prefix"), ())
        lasts = self._lasts(tuple(takewhile(lambda label: label != "*", path)))
        every = {_namespace(last) for last in lasts if _is_live(last, now)}
        found = {ns[: op.max_depth] for ns in every if all(_meets(ns, c) for c in conditions)}
        return _page(sorted(found), op)


def _to_put(
    stream: str, op: PutOp, last: Event | None, now: datetime, offset: int
) -> NewEvent | None:
    """The event for a put or a delete, if it is to be appended at ``offset`` after ``last``."""
    old = last.meta if last is not None and _is_live(last, now) else {}
    first = offset if last is None else last.meta["first"]
    if op.value is None:
        meta = attributed(first=first, expires_at=old.get(EXPIRES_AT))
        return NewEvent(stream, DELETED, meta=meta) if old else None
    if not isinstance(op.value, Mapping):
        raise InvalidInputError(f"An item's value must be a dict, not {type(op.value).__name__}.")
    seconds = _seconds(op.ttl, "ttl")
    meta = attributed(
        first=first,
        created=old.get("created", offset),
        created_at=old.get("created_at", now),
        updated_at=now,
        ttl_seconds=seconds,
        expires_at=None if seconds is None else now + timedelta(seconds=seconds),
    )
    return NewEvent(stream, PUT, dict(op.value), meta=meta)


def _seconds(minutes: float | None, what: str) -> float | None:
    if minutes is None:
        return None
    if isinstance(minutes, timedelta):
        return to_seconds(minutes, what)
    if isinstance(minutes, bool) or not isinstance(minutes, int | float) or not minutes >= 0:
        raise InvalidInputError(f"{what} must be minutes, from 0 up, not {minutes!r}.")
    return to_seconds(minutes * 60, what)


def _stream(namespace: tuple[str, ...], key: str) -> str:
    if isinstance(namespace, str):
        raise InvalidInputError(f"A namespace is a tuple of labels, such as ({namespace!r:.200},).")
    return stream_name("memory", *namespace, key)


def _namespace(event: Event) -> tuple[str, ...]:
    return tuple(stream_parts(event.stream)[:-1])


def _item_fields(event: Event) -> dict[str, Any]:
    *namespace, key = stream_parts(event.stream)
    times = {name: event.meta[name] for name in ("created_at", "updated_at")}
    return {"namespace": tuple(namespace), "key": key, "value": event.data, **times}


def _is_live(event: Event, now: datetime) -> bool:
    return event.type != DELETED and not has_expired(event, now)


def _needs_refresh(event: Event, now: datetime) -> bool:
    if (deadline := deadline_of(event)) is None:
        return False
    ttl = timedelta(seconds=event.meta["ttl_seconds"])
    return now + ttl - deadline >= ttl / _REFRESHES_PER_TTL


def _page(found: Iterable[Any], op: SearchOp | ListNamespacesOp) -> list[Any]:
    if not all(isinstance(number, int) and number >= 0 for number in (op.offset, op.limit)):
        raise InvalidInputError("limit and offset must be whole numbers from 0 up.")
    return list(islice(islice(found, op.offset, None), op.limit))


def _meets(namespace: tuple[str, ...], condition: MatchCondition) -> bool:
    if condition.match_type not in ("prefix", "suffix"):
        raise InvalidInputError(f"A match is 'prefix' or 'suffix', not {condition.match_type!r}.")
    step = 1 if condition.match_type == "prefix" else -1
    pairs = zip(condition.path[::step], namespace[::step], strict=False)
    return len(namespace) >= len(condition.path) and all(a in ("*", b) for a, b in pairs)


def _is_operators(wanted: Any) -> bool:
    return isinstance(wanted, dict) and any(str(key).startswith("$") for key in wanted)


def _check_filter(fields: Mapping[Any, Any]) -> None:
    """Refuse a wrong operator whatever the items are, not only once one gets that far."""
    known = _EQUALITIES | _ORDERINGS
    for wanted in fields.values():
        if _is_operators(wanted):
            if unknown := [name for name in wanted if name not in known]:
                raise InvalidInputError(f"Unsupported operator {unknown[0]!r}; use {list(known)}.")
        elif isinstance(wanted, dict | list | tuple):
            _check_filter(wanted if isinstance(wanted, dict) else dict(enumerate(wanted)))


def _has_fields(value: Any, fields: Mapping[str, Any]) -> bool:
    return isinstance(value, dict) and all(_matches(value.get(k), v) for k, v in fields.items())


def _matches(value: Any, wanted: Any) -> bool:
    if _is_operators(wanted):
        return all(_compares(value, name, operand) for name, operand in wanted.items())
    if isinstance(wanted, dict):
        return _has_fields(value, wanted)
    if isinstance(wanted, list | tuple):
        is_alike = isinstance(value, list | tuple) and len(value) == len(wanted)
        return is_alike and all(map(_matches, value, wanted))
    return bool(value == wanted)


def _compares(value: Any, name: str, operand: Any) -> bool:
    """Order is that of numbers where both sides read as one; else their own, if they have one."""
    if name in _EQUALITIES:
        return bool(_EQUALITIES[name](value, operand))
    with suppress(OverflowError, TypeError, ValueError):
        value, operand = float(value), float(operand)
    try:
        return bool(_ORDERINGS[name](value, operand))
    except TypeError:
        return False
