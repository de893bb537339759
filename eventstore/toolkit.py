"""For writing a projection as ours are written. A program that only uses them needs none of it."""

from eventstore._aio import Aio
from eventstore._arguments import check_count, to_seconds
from eventstore._diagnostics import diagnose
from eventstore._format.jsonable import to_jsonable
from eventstore._format.names import (
    CHECKPOINTS_STREAM,
    REMOVALS_STREAM,
    RESERVED_PREFIX,
    check_name,
)
from eventstore._format.values import is_identical

__all__ = [
    "CHECKPOINTS_STREAM",
    "REMOVALS_STREAM",
    "RESERVED_PREFIX",
    "Aio",
    "check_count",
    "check_name",
    "diagnose",
    "is_identical",
    "to_jsonable",
    "to_seconds",
]
