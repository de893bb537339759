"""Checks on what callers hand to a projection."""

from typing import Any

from eventstore import InvalidInputError, NewEvent, Store
from eventstore.toolkit import check_count


def as_stored(value: Any) -> Any:
    """A copy of ``value`` as it would be read back. One that cannot be stored is refused."""
    return NewEvent("value", "Value", value).data


def check_store(store: Store) -> Store:
    if not isinstance(store, Store):
        raise InvalidInputError(
            f"Expected an open store, not {type(store).__name__}: pass eventstore.open(location), "
            "or a StateManager's .store."
        )
    return store


def check_limit(limit: int | None, what: str = "limit") -> int | None:
    return None if limit is None else check_count(limit, what)
