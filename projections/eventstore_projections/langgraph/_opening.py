"""LangGraph's way to open a saver or a memory store."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from typing import Any, Self

import eventstore


class FromConnString:
    """For a class whose first argument is an open store."""

    @staticmethod
    def _checked(store: eventstore.Store) -> eventstore.Store:
        if not isinstance(store, eventstore.Store):
            raise eventstore.InvalidInputError(
                "Give an open store, or use from_conn_string(location)."
            )
        return store

    @classmethod
    @contextmanager
    def from_conn_string(cls, location: str | PathLike[str], **options: Any) -> Iterator[Self]:
        """Open a path or URL for a ``with`` block. ``":memory:"`` is a temporary store."""
        make: Callable[..., Self] = cls
        with eventstore.open(location) as store:
            yield make(store, **options)
