"""Times that others wrote, which an import keeps as text."""

from datetime import UTC, datetime
from typing import Any


def parse_time(text: str) -> datetime:
    """An ISO 8601 time, which is UTC unless it says otherwise."""
    time = datetime.fromisoformat(text)
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def time_or(text: Any, fallback: datetime) -> datetime:
    try:
        return parse_time(text)
    except (TypeError, ValueError):
        return fallback
