"""Where the bytes live. Private: nothing here is promised to users."""

from __future__ import annotations

import os
import re
import warnings
from typing import TYPE_CHECKING, cast

from eventstore._cache import Cache
from eventstore._errors import EncryptionError, InvalidInputError, MissingExtraError
from eventstore.backends.interface import (
    FORMAT_VERSION,
    LOG,
    PIECES,
    ROWS,
    Backend,
    Item,
    Packing,
    Reader,
    Replaceable,
    Source,
    Writer,
)
from eventstore.backends.keys import KEY_FILE_VARIABLE, KEY_VARIABLE, Key
from eventstore.backends.site import Fill, Site, is_empty

if TYPE_CHECKING:
    from eventstore.backends.server.driver import Driver

__all__ = [
    "FORMAT_VERSION",
    "LOG",
    "PIECES",
    "ROWS",
    "Backend",
    "Item",
    "Location",
    "Packing",
    "Reader",
    "Replaceable",
    "Source",
    "Writer",
    "can_encrypt",
    "create_backend",
    "is_empty",
    "open_backend",
    "rekey",
    "temporary_place",
]

Location = str | os.PathLike[str]

# As ``pathlib`` leaves a URL. Taken for a path, it would make a folder named after the password.
_MANGLED_URL = re.compile(r"(postgres(ql)?|mongodb(\+srv)?):[/\\]", re.IGNORECASE)
# So would libpq's other form, "host=… user=… password=…".
_KEYWORDS = re.compile(
    r"^\s*(host|hostaddr|dbname|service)\s*=|(^|[\s;/])password\s*=|\s(host|dbname|user)\s*=",
    re.IGNORECASE,
)
_VARIABLE = re.compile(r"\$\{.*?\}|\$\(.*?\)|^\$[A-Z_]\w*(?=/)|^%\w+%")  # that no shell has seen


def open_backend(
    location: Location, *, readonly: bool, cache: Cache | None = None, key: Key | None = None
) -> Backend:
    """Open the store at a location, creating it unless ``readonly``."""
    return _site(location, key).open(readonly=readonly, cache=cache)


def create_backend(location: Location, fill: Fill, key: Key | None) -> None:
    """Have ``fill`` fill a new or an empty store. A failure leaves none that seems whole."""
    _site(location, key).create(fill)


def can_encrypt(location: Location) -> bool:
    return isinstance(location, str) and location.lower().startswith(("sqlite:/", "sqlite:\\"))


def temporary_place(folder: str, *, is_encrypted: bool) -> tuple[str, Key | None]:
    """A location in an empty folder, and its key, which dies with the process."""
    if is_encrypted:
        return f"sqlite:///{os.path.join(folder, 'store.db')}", Key.random()
    return folder, None


def rekey(location: Location, key: Key, new_key: Key) -> None:
    from eventstore.backends.sqlite.site import SqliteSite

    cast(SqliteSite, _site(location, key)).change_key(new_key)  # no other site takes a key


def _site(location: Location, key: Key | None) -> Site:
    """The one place that chooses a backend. Each is imported only when it is used."""
    path = os.fspath(location) if isinstance(location, os.PathLike) else location
    if not isinstance(path, str):
        raise InvalidInputError(
            f"A store's location must be a path or a URL, not {type(path).__name__}."
        )
    if _KEYWORDS.search(path.partition("://")[0]):
        raise InvalidInputError(
            "A store's location cannot be a list of keyword=value settings. "
            "Write postgresql://user:password@host:port/database."
        )
    if can_encrypt(path):
        from eventstore.backends.sqlite.site import SqliteSite

        return SqliteSite(path, key)
    if key is not None:
        raise EncryptionError(
            "A key was given, but only a sqlite:/// location can be encrypted. Use one, or leave "
            f"the key out and unset ${KEY_VARIABLE} and ${KEY_FILE_VARIABLE}."
        )
    if "://" in path or _MANGLED_URL.match(path):
        return _url_site(path)
    if not path or "\0" in path:
        raise InvalidInputError(f"A store's location must be a path or a URL, not {path!r}.")
    if (variable := _VARIABLE.search(path)) and not os.path.exists(os.path.expanduser(path)):
        warnings.warn(
            f"The location {path!r:.200} is taken as written: {variable[0]} is not filled in.",
            stacklevel=5,
        )
    from eventstore.backends.lmdb.site import FolderSite

    return FolderSite(path)


def _url_site(url: str) -> Site:
    scheme = url.partition(":")[0].lower()
    if (driver_type := _driver_type(scheme)) is None:
        from eventstore.backends.schemes import StorageSite

        return StorageSite(scheme, url)
    from eventstore.backends.server.address import parse_address
    from eventstore.backends.server.backend import ServerSite

    return ServerSite(driver_type, parse_address(url))


def _driver_type(scheme: str) -> type[Driver] | None:
    if scheme in ("postgresql", "postgres"):
        try:
            from eventstore.backends.server.postgres import Postgres
        except ImportError as error:
            raise MissingExtraError("A postgresql:// location", "postgres") from error
        return Postgres
    if scheme in ("mongodb", "mongodb+srv"):
        try:
            from eventstore.backends.server.mongo import Mongo
        except ImportError as error:
            raise MissingExtraError("A mongodb:// location", "mongodb") from error
        return Mongo
    return None
