"""A folder as the place for a store."""

from __future__ import annotations

import contextlib
import os

from eventstore._cache import Cache
from eventstore._errors import InvalidInputError, StoreNotFoundError
from eventstore.backends.lmdb.backend import LmdbBackend
from eventstore.backends.lmdb.environment import translate
from eventstore.backends.lmdb.folder import Folder
from eventstore.backends.site import Fill, Site


class FolderSite(Site):
    def __init__(self, path: str) -> None:
        self._path = path

    def open(self, *, readonly: bool, cache: Cache | None = None) -> LmdbBackend:
        return LmdbBackend.open(self._path, readonly=readonly)

    def create(self, fill: Fill) -> None:
        """Where there is no store, a failure leaves none: not even an empty one, or its folder."""
        try:
            self.open(readonly=True).close()
        except StoreNotFoundError:
            pass
        else:
            return super().create(fill)
        return self._build(fill)

    def _build(self, fill: Fill) -> None:
        from pathlib import Path

        resolved = Path(os.path.realpath(os.path.expanduser(self._path)))
        made = [folder for folder in (resolved, *resolved.parents) if not os.path.exists(folder)]
        try:
            folder = Folder(self._path, create=True)
            if not folder.is_vacant():
                raise InvalidInputError(
                    f"{folder.path} is not empty, and holds no store. "
                    "Give a new or an empty folder."
                )
            LmdbBackend.build(folder, fill)
        except OSError as error:
            raise translate(error, self._path) from error
        finally:
            with contextlib.suppress(OSError):  # this fails once the store exists
                for empty in made:
                    empty.rmdir()
