"""What events mean: state, episodes, sessions and the other projections of the log."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eventstore_projections._accumulator import Accumulator
    from eventstore_projections._cache import Cache
    from eventstore_projections._episodes import Episodes, Introspections
    from eventstore_projections._errors import ConfigError, FileContentError, StateError
    from eventstore_projections._keys import Change, KeyDifference, Keys
    from eventstore_projections._ledger import Ledger
    from eventstore_projections._manager import StateManager
    from eventstore_projections._queue import Job, JobFailedError, Ticket, WorkQueue
    from eventstore_projections._sessions import Session, Sessions
    from eventstore_projections._settings import Settings

__all__ = [
    "Accumulator",
    "Cache",
    "Change",
    "ConfigError",
    "Episodes",
    "FileContentError",
    "Introspections",
    "Job",
    "JobFailedError",
    "KeyDifference",
    "Keys",
    "Ledger",
    "Session",
    "Sessions",
    "Settings",
    "StateError",
    "StateManager",
    "Ticket",
    "WorkQueue",
]

# Each is imported when first used, so that a command pays only for what it needs.
_MODULES = {
    "_accumulator": ["Accumulator"],
    "_cache": ["Cache"],
    "_episodes": ["Episodes", "Introspections"],
    "_errors": ["ConfigError", "FileContentError", "StateError"],
    "_keys": ["Change", "KeyDifference", "Keys"],
    "_ledger": ["Ledger"],
    "_manager": ["StateManager"],
    "_queue": ["Job", "JobFailedError", "Ticket", "WorkQueue"],
    "_sessions": ["Session", "Sessions"],
    "_settings": ["Settings"],
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
