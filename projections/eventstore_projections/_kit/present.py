"""Reading the present while others remove events.

A read takes the head, and then fetches the events up to it in further transactions. If somebody
writes and prunes in between, the old events are gone and the new ones lie past that head. The read
then finds a thing empty that never was, or raises ``HistoryPrunedError`` for the present. A saver
with ``keep_last`` and the sweep of expired keys do this unasked, so it is no rare event.

An answer that is returned whole is therefore read in one transaction. A listing of the whole store
would hold one for too long, so it reads anew only the streams in which it was overtaken.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from eventstore import Event, Store
from eventstore.toolkit import read_together


class _HasStore(Protocol):
    @property
    def store(self) -> Store: ...


Self = TypeVar("Self", bound=_HasStore)
T = TypeVar("T")
P = ParamSpec("P")


def at_one_moment(method: Callable[Concatenate[Self, P], T]) -> Callable[Concatenate[Self, P], T]:
    """Run a method within ``read_together``. It may not write, and may be run again."""

    @wraps(method)
    def together(self: Self, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return read_together(self.store, lambda: method(self, *args, **kwargs))

    return together


def latest_now(
    store: Store, prefix: str, head: int | None = None, *, data: bool = True
) -> Iterator[Event]:
    """``store.latest`` at the head, but a stream that is pruned meanwhile is read as it is then."""
    overtaken: list[str] = []

    def read_anew() -> Iterator[Event]:
        while overtaken:
            if event := store.last(overtaken.pop(0), data=data):
                yield event

    for event in store.latest(prefix, head, data=data, on_pruned=overtaken.append):
        if overtaken:
            yield from read_anew()
        yield event
    yield from read_anew()
