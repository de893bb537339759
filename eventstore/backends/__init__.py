"""Where the bytes live. Private: nothing here is promised to users."""

from __future__ import annotations

import os

from eventstore._errors import InvalidInputError
from eventstore.backends._base import (
    FORMAT_VERSION,
    LOG,
    PIECES,
    ROWS,
    Backend,
    Item,
    Reader,
    Source,
    Writer,
    reentry_error,
)

__all__ = [
    "FORMAT_VERSION",
    "LOG",
    "PIECES",
    "ROWS",
    "Backend",
    "Item",
    "Location",
    "Reader",
    "Source",
    "Writer",
    "open_backend",
    "reentry_error",
]

Location = str | os.PathLike[str]


def open_backend(location: Location, *, readonly: bool) -> Backend:
    """Open the store at a location, creating it unless ``readonly``."""
    path = os.fspath(location) if isinstance(location, os.PathLike) else location
    if not isinstance(path, str) or not path or "\0" in path:
        raise InvalidInputError(f"A store's location must be a path or a URL, not {location!r}.")
    scheme, is_url, _ = path.partition("://")
    if is_url:
        raise InvalidInputError(f"No backend serves {scheme}:// locations; give a folder's path.")
    from eventstore.backends._lmdb import LmdbBackend

    return LmdbBackend.open(path, readonly=readonly)
