"""The store that a log is copied to."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from eventstore._cache import Cache
from eventstore._errors import EncryptionError, StoreNotFoundError
from eventstore._log.log import Log
from eventstore.backends import Backend, Location, can_encrypt, create_backend, open_backend
from eventstore.backends.keys import GivenKey, Key, read_key

_CACHE_BYTES = 8 * 1024 * 1024


def as_log(backend: Backend) -> Log:
    return Log(backend, Cache(_CACHE_BYTES))


def key_for(source: Log, location: Location, given: GivenKey, is_plain: bool) -> Key | None:
    """A copy has the key of its source, unless it is given another or is asked to be plain."""
    if given is not None and is_plain:
        raise EncryptionError("A copy is either plain or has a key. Ask for one of the two.")
    if given is not None:
        return read_key(given)
    if not is_plain and not can_encrypt(location):
        refuse_plain(source, "a copy there")
    return None if is_plain else source.backend.key


def refuse_plain(source: Log, what: str) -> None:
    if source.backend.key is not None:
        raise EncryptionError(
            f"The store is encrypted, and {what} would not be. If that is meant, say plain=True, "
            "or --plain to the command. A backup to sqlite:///… is encrypted."
        )


@contextlib.contextmanager
def existing(location: Location, key: Key | None) -> Iterator[Log | None]:
    """The store at a destination, or ``None`` if there is none yet."""
    try:
        open_backend(location, readonly=True, key=key).close()
    except StoreNotFoundError:
        pass
    else:
        with contextlib.closing(open_backend(location, readonly=False, key=key)) as backend:
            yield as_log(backend)
        return
    yield None


def create(location: Location, key: Key | None, fill: Callable[[Log], object]) -> None:
    """Have ``fill`` fill a store that is new or empty."""
    create_backend(location, lambda backend: fill(as_log(backend)), key)
