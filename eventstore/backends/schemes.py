"""Backends by others: which ``Storage`` serves a URL's scheme, and opening one."""

from __future__ import annotations

import inspect
import re
from urllib.parse import unquote

from eventstore._cache import Cache
from eventstore._errors import EventStoreError, InvalidInputError, StorageError
from eventstore.backends.pooled import PooledBackend
from eventstore.backends.sharing import open_backends
from eventstore.backends.site import Site
from eventstore.backends.storage import Storage

ENTRY_POINTS = "eventstore.storage"

_OURS = ("sqlite", "postgresql", "postgres", "mongodb", "mongodb+srv")
_PASSWORD = re.compile(r"^([^:]*://[^:/]*):(.*)(?=@)|([?&;]\w*(?:password|secret|token)=)([^&;]*)")

_registered: dict[str, type[Storage]] = {}


def register_storage(scheme: str, storage: type[Storage]) -> None:
    """Have a subclass of ``Storage`` serve the URLs that begin with ``scheme://``.

    That holds in this process. An entry point in the group ``eventstore.storage``, named as the
    scheme is, does the same for every program and for the command.
    """
    if not isinstance(scheme, str) or not re.fullmatch(r"[a-z][a-z0-9+.-]+", scheme):
        raise InvalidInputError(f"A scheme is a word in lower case, not {scheme!r:.40}.")
    if not (isinstance(storage, type) and issubclass(storage, Storage)):
        raise InvalidInputError(f"{scheme}:// needs a subclass of Storage, not {storage!r:.80}.")
    if inspect.isabstract(storage):
        lacking = ", ".join(sorted(storage.__abstractmethods__))
        raise InvalidInputError(f"{storage.__name__} lacks these methods: {lacking}.")
    if scheme in _OURS or _registered.setdefault(scheme, storage) is not storage:
        raise InvalidInputError(f"Another backend serves {scheme}:// URLs. Choose another scheme.")


def _storage_type(scheme: str) -> type[Storage]:
    if scheme not in _registered:
        from importlib.metadata import entry_points

        for entry in entry_points(group=ENTRY_POINTS, name=scheme):
            try:
                storage = entry.load()
            except (ImportError, AttributeError) as error:
                raise StorageError(
                    f"The backend {entry.value} cannot be loaded: {error}"
                ) from error
            register_storage(scheme, storage)
    if scheme not in _registered:
        raise InvalidInputError(
            f"No backend serves {scheme!r:.40} URLs. Give a folder, sqlite:///…, postgresql://… or "
            "mongodb://…."
        )
    return _registered[scheme]


class StorageSite(Site):
    def __init__(self, scheme: str, url: str) -> None:
        self._type = _storage_type(scheme)
        self._url = url

    def open(self, *, readonly: bool, cache: Cache | None = None) -> PooledBackend:
        new = _Backend(self._type, self._url)
        if not readonly:
            new.create()
        with open_backends.lock:
            backend: PooledBackend = open_backends.by_place.get(self._url, new).share()
        return backend.checked()


class _Backend(PooledBackend):
    def __init__(self, storage_type: type[Storage], url: str) -> None:
        super().__init__(url, _PASSWORD.sub(lambda found: found[1] or found[3], url))
        self.is_remote = storage_type.is_remote
        self._type = storage_type
        self._url = url

    def create(self) -> None:
        self._explaining(lambda: self._type(self._url, create=True).close())

    def _connect(self) -> Storage:
        return self._type(self._url, create=False)

    def explain(self, error: Exception) -> Exception:
        if isinstance(error, EventStoreError | MemoryError | RecursionError):
            return error
        said = cause = f"{type(error).__name__}: {error}"
        for found in _PASSWORD.finditer(self._url):
            if password := found[2] or found[4]:
                cause = cause.replace(password, "…").replace(unquote(password), "…")
        failure = StorageError(f"Cannot use the store at {self.location}: {cause}")
        failure.__cause__ = error if cause == said else None
        return failure
