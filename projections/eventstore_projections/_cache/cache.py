"""A cache with a stream for each entry, whose last event is its state.

    $cache/context:<kind>:<hash>    $CacheSet (the data is the value), $CacheComputing,
                                    $LeaseExtended, $CacheAbandoned, $CacheInvalidated

Every event has a deadline, and takes, extends or ends the lease. So a value that is set or
invalidated during a computation is not overwritten by that computation's older answer.
"""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from blake3 import blake3

from eventstore import (
    Duration,
    Event,
    EventStoreError,
    InvalidInputError,
    LeaseLostError,
    NewEvent,
    Store,
    VersionConflictError,
    stream_name,
)
from eventstore.toolkit import IN_A_THREAD, Aio, Steps, check_name, stepwise, to_seconds
from eventstore_projections._aio_types import CacheAio
from eventstore_projections._cache.kind import CACHE_EXPIRY
from eventstore_projections._kit.arguments import as_stored, check_store
from eventstore_projections._kit.attribution import attributed
from eventstore_projections._kit.deadlines import (
    EXPIRES_AT,
    deadline_after,
    deadline_of,
    has_expired,
)
from eventstore_projections._kit.expiry import Sweeper
from eventstore_projections._kit.lease import LEASE, RELEASED, Lease, lease_seconds
from eventstore_projections._kit.waiting import Wait, WaitTimeoutError

SET, COMPUTING = "$CacheSet", "$CacheComputing"
ABANDONED, INVALIDATED = "$CacheAbandoned", "$CacheInvalidated"

_HASH_BYTES = 16
_ABSENT: Any = object()

_computing: ContextVar[tuple[tuple[str, str], ...]] = ContextVar("computing", default=())
"""The location and stream of each entry whose computation this thread or task is inside."""


class Cache:
    """Answers to queries, each kept for the time that ``ttls`` gives its kind.

    ``lease`` is how long a caller that died while computing an entry holds up the others.
    """

    def __init__(self, store: Store, ttls: Mapping[str, Duration], *, lease: Duration = 5) -> None:
        if not isinstance(ttls, Mapping):
            raise InvalidInputError('ttls must be a dict of kinds, such as {"search": 300}.')
        self.store = check_store(store)
        self.hits = 0
        self.misses = 0
        self._ttls = {
            check_name(kind, "A kind"): to_seconds(ttl, f"The TTL of {kind!r}")
            for kind, ttl in ttls.items()
        }
        self._prefixes = {kind: stream_name("cache", f"context:{kind}:") for kind in self._ttls}
        self._lease_seconds = lease_seconds(lease)
        self._counting = threading.Lock()
        self._sweeper = Sweeper.of(store, CACHE_EXPIRY).begin()

    @property
    def aio(self) -> CacheAio:
        """The same methods for asyncio, where ``compute`` may be async."""
        return _CacheAio(self)

    def key(self, kind: str, query: Any) -> str:
        """``context:{kind}:{query hash}``. The order of a dict's keys does not count."""
        self._prefix(kind)
        return f"context:{kind}:{_hash(query)}"

    def get(self, kind: str, query: Any, default: Any = None) -> Any:
        """The value, or ``default`` if it is missing or has expired. Nothing is appended."""
        last = self.store.last(self._prefix(kind) + _hash(query))
        if last is None or not self._is_live(last):
            self._count(hit=False)
            return default
        self._count(hit=True)
        return last.data

    def set(self, kind: str, query: Any, value: Any) -> None:
        """Keep a value for its kind's TTL."""
        stream = self._prefix(kind) + _hash(query)
        meta = attributed(self.store, self._expiry(kind) | RELEASED)
        self._sweeper.wrote(self.store.append(stream, SET, value, meta=meta).size_bytes)

    def get_or_compute(
        self, kind: str, query: Any, compute: Callable[[], Any], *, timeout: Duration | None = None
    ) -> Any:
        """The value, from ``compute()`` if need be. Of concurrent callers one computes it.

        The others wait, for ``timeout`` at most. If ``compute`` raises, the next has its turn.
        """
        lookup = _Lookup(self, kind, query)
        if not lookup.find(timeout):
            with lookup.computing():
                lookup.keep(compute())
        return lookup.value

    def invalidate(self, kind: str, query: Any = _ABSENT) -> int:
        """Drop one entry, or without a query all of a kind. Returns how many had a value."""
        prefix = self._prefix(kind)
        length = len(prefix) + 2 * _HASH_BYTES  # the kind "a" is not the kind "a:b"
        if query is not _ABSENT:
            prefix += _hash(query)

        def drop() -> int:
            lasts = [e for e in self.store.latest(prefix, data=False) if len(e.stream) == length]
            values = [last for last in lasts if self._is_live(last)]
            doomed = values + [last for last in lasts if last.meta.get(LEASE)]
            meta = attributed(self.store, {EXPIRES_AT: self.store.now()} | RELEASED)
            self.store.append_many(NewEvent(e.stream, INVALIDATED, meta=meta) for e in doomed)
            return len(values)

        dropped = self.store.atomically(drop)
        self._sweeper.wrote()
        return dropped

    def _prefix(self, kind: str) -> str:
        try:
            return self._prefixes[kind]
        except (KeyError, TypeError):
            raise InvalidInputError(
                f"The cache has no kind {kind!r:.200}, only {list(self._ttls)}. Add it to ttls."
            ) from None

    def _expiry(self, kind: str) -> dict[str, Any]:
        return {EXPIRES_AT: deadline_after(self.store, self._ttls[kind], "A TTL")}

    def _is_live(self, event: Event) -> bool:
        return event.type == SET and not has_expired(event, self.store.now())

    def _count(self, *, hit: bool) -> None:
        with self._counting:
            self.hits += hit
            self.misses += not hit


class _Lookup:
    """The steps of one ``get_or_compute``, apart so that asyncio can await between them."""

    value: Any
    _lease: Lease

    def __init__(self, cache: Cache, kind: str, query: Any) -> None:
        self._cache = cache
        self._store = cache.store
        self._kind = kind
        self._stream = cache._prefix(kind) + _hash(query)

    @stepwise
    def find(self, timeout: Duration | None) -> Steps[bool]:
        """True once there is a value; false once the lease to compute it is ours."""
        wait = Wait(self._store, timeout)
        yield IN_A_THREAD
        while (last := self._store.last(self._stream)) is None or not self._cache._is_live(last):
            if last is None or not last.meta.get(LEASE) or has_expired(last, self._store.now()):
                if self._take_lease(last):
                    self._cache._count(hit=False)
                    return False
            elif (self._store.location, self._stream) in _computing.get():
                raise InvalidInputError("compute asked for the very entry that it is computing.")
            elif not (
                yield from wait.sleep(last.offset, deadline_of(last), streams=[self._stream])
            ):
                raise WaitTimeoutError("Another caller is still computing the entry. Ask again.")
            yield IN_A_THREAD
        self._cache._count(hit=True)
        self.value = last.data
        return True

    def _take_lease(self, last: Event | None) -> bool:
        version = self._store.version(self._stream) if last is None else last.version
        if last is None and self._store.last(self._stream, data=False) is not None:
            return False  # that version is a rival's, not one that pruning left behind
        self._lease = Lease(self._store, self._stream, self._cache._lease_seconds)
        try:
            self._lease.take(COMPUTING, expected_version=version)
        except VersionConflictError:
            return False
        return True

    @contextmanager
    def computing(self) -> Iterator[None]:
        token = _computing.set((*_computing.get(), (self._store.location, self._stream)))
        try:
            with self._lease.kept_alive():
                yield
        except BaseException:
            with suppress(EventStoreError):  # the lease then runs out by itself
                self._lease.release(ABANDONED, meta={EXPIRES_AT: self._store.now()})
            raise
        finally:
            _computing.reset(token)

    def keep(self, value: Any) -> None:
        """The computing caller too gets the value as stored, so a hit and a miss look alike."""
        if inspect.iscoroutine(value):
            value.close()
            raise InvalidInputError("compute is async: use `await cache.aio.get_or_compute(...)`.")
        try:
            kept = self._lease.release(SET, value, meta=self._cache._expiry(self._kind))
        except LeaseLostError:
            self.value = as_stored(value)
        else:
            self.value = kept.data
            self._cache._sweeper.wrote(kept.size_bytes)


class _CacheAio(CacheAio):
    def __init__(self, cache: Cache) -> None:
        super().__init__(cache)
        self._cache = cache

    async def get_or_compute(
        self, kind: str, query: Any, compute: Callable[[], Any], *, timeout: Duration | None = None
    ) -> Any:
        """What is async runs in the caller's task, and is cancelled with it; else in a thread."""
        import asyncio

        lookup = _Lookup(self._cache, kind, query)
        if not await Aio(lookup).find(timeout):
            with lookup.computing():
                is_async = inspect.iscoroutinefunction(compute)
                value = compute() if is_async else await asyncio.to_thread(compute)
                await Aio(lookup).keep(await value if inspect.isawaitable(value) else value)
        return lookup.value


def _hash(query: Any) -> str:
    text = _spell(query if type(query) is str else as_stored(query))
    return blake3(text.encode()).hexdigest(_HASH_BYTES)


def _spell(value: Any) -> str:
    """The same text for equal queries, in every process."""
    kind = type(value)
    if kind is dict:
        return "{" + ",".join(sorted([_spell(k) + ":" + _spell(v) for k, v in value.items()])) + "}"
    if kind is list or kind is tuple:
        return "[" + ",".join(map(_spell, value)) + "]"
    if kind is set or kind is frozenset:
        return "<" + ",".join(sorted(map(_spell, value))) + ">"
    return hex(value) if kind is int else ascii(value)
