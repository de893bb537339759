"""LangGraph's way to open a saver or a memory store."""

from __future__ import annotations

from collections.abc import Callable
from os import PathLike
from typing import Any, Self

import eventstore


class FromConnString:
    """For a class whose first argument is an open store."""

    _own_store: eventstore.Store | None = None

    @staticmethod
    def _checked(store: eventstore.Store) -> eventstore.Store:
        if not isinstance(store, eventstore.Store):
            raise eventstore.InvalidInputError(
                "Give an open store, or use from_conn_string(location)."
            )
        return store

    @classmethod
    def from_conn_string(cls, location: str | PathLike[str], **options: Any) -> Self:
        """Open a path or URL. ``":memory:"`` is a temporary store. A ``with`` block closes it."""
        make: Callable[..., Self] = cls
        store = eventstore.open(location)
        try:
            opened = make(store, **options)
        except BaseException:
            store.close()
            raise
        opened._own_store = store
        return opened

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._own_store is not None:
            self._own_store.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._own_store is not None:
            await self._own_store.aio.close()
