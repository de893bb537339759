"""What the log would make of a value, without storing it."""

from typing import Any

from eventstore import NewEvent


def as_stored(value: Any) -> Any:
    """A copy of ``value`` as it would be read back. One that cannot be stored is refused."""
    return NewEvent("value", "Value", value).data
