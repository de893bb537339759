"""One run of a thread at a time."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar, Token

from eventstore import Duration, Store
from eventstore.toolkit import Lock, named_lock, store_local
from eventstore_projections.threads._events import stream_of

_held: ContextVar[Mapping[tuple[Store, str], Lock] | None] = ContextVar("held", default=None)


def _held_in_process(store: Store) -> dict[str, Lock]:
    return store_local(store, _held_in_process, dict)


def lock_of(store: Store, stream: str) -> Lock | None:
    """What a write to a thread must still hold.

    That is the lock of the block that the write comes from, even if another block has taken it over
    since. A write from outside all blocks may be the holder's too, handed to an executor.
    """
    return (_held.get() or {}).get((store, stream)) or _held_in_process(store).get(stream)


class Exclusive:
    """Holds a thread for a ``with`` or an ``async with`` block."""

    _token: Token[Mapping[tuple[Store, str], Lock] | None]

    def __init__(
        self, store: Store, thread_id: object, timeout: Duration | None, lease: Duration
    ) -> None:
        self._store = store
        self._stream = stream_of(thread_id)
        name = f"the thread {str(thread_id)!r}"
        self._lock = named_lock(store, name, timeout=timeout, lease=lease)

    def __enter__(self) -> None:
        self._lock.__enter__()
        self._begin()

    def __exit__(self, *error: object) -> None:
        self._end()
        self._lock.__exit__(*error)

    async def __aenter__(self) -> None:
        await self._lock.__aenter__()
        self._begin()

    async def __aexit__(self, *error: object) -> None:
        self._end()
        await self._lock.__aexit__(*error)

    def _begin(self) -> None:
        self._token = _held.set({**(_held.get() or {}), (self._store, self._stream): self._lock})
        _held_in_process(self._store)[self._stream] = self._lock

    def _end(self) -> None:
        if (locks := _held_in_process(self._store)).get(self._stream) is self._lock:
            locks.pop(self._stream, None)
        with suppress(ValueError):  # the block ends in another context, as a generator's may
            _held.reset(self._token)
