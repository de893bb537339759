"""What events mean: state, episodes, sessions and the other projections of the log."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eventstore_projections._accumulator import Accumulator
    from eventstore_projections._cache import Cache
    from eventstore_projections._checkpoints import list_checkpoints
    from eventstore_projections._diff import FieldChange, diff_values
    from eventstore_projections._episodes import Episodes, Introspections
    from eventstore_projections._errors import ConfigError, FileContentError, StateError
    from eventstore_projections._json_import import Imported, import_json, import_json_folder
    from eventstore_projections._key_streams import Change
    from eventstore_projections._keys import KeyDifference, Keys
    from eventstore_projections._ledger import Ledger
    from eventstore_projections._manager import StateManager
    from eventstore_projections._queue import Job, JobFailedError, Ticket, WorkQueue
    from eventstore_projections._retention import expired_keys, old_episodes, superseded_versions
    from eventstore_projections._search import find_events
    from eventstore_projections._sessions import Session, Sessions
    from eventstore_projections._settings import Settings

__all__ = [
    "Accumulator",
    "Cache",
    "Change",
    "ConfigError",
    "Episodes",
    "FieldChange",
    "FileContentError",
    "Imported",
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
    "diff_values",
    "expired_keys",
    "find_events",
    "import_json",
    "import_json_folder",
    "list_checkpoints",
    "old_episodes",
    "superseded_versions",
]

# Each is imported when first used, so that a command pays only for what it needs.
_MODULES = {
    "_accumulator": ["Accumulator"],
    "_cache": ["Cache"],
    "_checkpoints": ["list_checkpoints"],
    "_diff": ["FieldChange", "diff_values"],
    "_episodes": ["Episodes", "Introspections"],
    "_errors": ["ConfigError", "FileContentError", "StateError"],
    "_json_import": ["Imported", "import_json", "import_json_folder"],
    "_key_streams": ["Change"],
    "_keys": ["KeyDifference", "Keys"],
    "_ledger": ["Ledger"],
    "_manager": ["StateManager"],
    "_queue": ["Job", "JobFailedError", "Ticket", "WorkQueue"],
    "_retention": ["expired_keys", "old_episodes", "superseded_versions"],
    "_search": ["find_events"],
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
