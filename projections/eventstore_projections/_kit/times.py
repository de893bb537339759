"""Times that others wrote, which an import keeps as text."""

from datetime import datetime
from typing import Any

from eventstore import InvalidInputError
from eventstore.toolkit import parse_time


def time_or(text: Any, fallback: datetime) -> datetime:
    try:
        return parse_time(text)
    except InvalidInputError:
        return fallback
