"""The store that a log is copied to."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from eventstore._cache import Cache
from eventstore._errors import StoreNotFoundError
from eventstore._log.log import Log
from eventstore.backends import Backend, Location, create_backend, open_backend

_CACHE_BYTES = 8 * 1024 * 1024


def as_log(backend: Backend) -> Log:
    return Log(backend, Cache(_CACHE_BYTES))


@contextlib.contextmanager
def existing(location: Location) -> Iterator[Log | None]:
    """The store at a destination, or ``None`` if there is none yet."""
    try:
        open_backend(location, readonly=True).close()
    except StoreNotFoundError:
        pass
    else:
        with contextlib.closing(open_backend(location, readonly=False)) as backend:
            yield as_log(backend)
        return
    yield None


def create(location: Location, fill: Callable[[Log], object]) -> None:
    """Have ``fill`` fill a store that is new or empty."""
    create_backend(location, lambda backend: fill(as_log(backend)))
