"""What events mean: state, episodes, sessions and the other projections of the log."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eventstore_projections._accumulator import Accumulator
    from eventstore_projections._archive import Retention, list_archives
    from eventstore_projections._cache import Cache
    from eventstore_projections._checkpoints import list_checkpoints
    from eventstore_projections._diff import FieldChange, diff_changes, diff_values
    from eventstore_projections._episodes import Episodes, Introspections
    from eventstore_projections._errors import ConfigError, FileContentError, StateError
    from eventstore_projections._expiry import expired_cache_entries, expired_memory_items
    from eventstore_projections._health import Check, Health, check_health
    from eventstore_projections._jobs import JobRecord
    from eventstore_projections._json_import import Imported, import_json, import_json_folder
    from eventstore_projections._key_streams import Change
    from eventstore_projections._keys import KeyDifference, Keys
    from eventstore_projections._ledger import Ledger, LedgerFinding, LedgerImport
    from eventstore_projections._manager import StateManager
    from eventstore_projections._queue import Job, JobFailedError, Ticket, WorkQueue
    from eventstore_projections._replay import replay_fold, replay_keys
    from eventstore_projections._retention import expired_keys, old_episodes, superseded_versions
    from eventstore_projections._search import find_events
    from eventstore_projections._sessions import Session, Sessions, UnknownSessionError
    from eventstore_projections._settings import Settings
    from eventstore_projections._usage import Usage, measure_usage
    from eventstore_projections._waiting import WaitTimeoutError

__all__ = [
    "Accumulator",
    "Cache",
    "Change",
    "Check",
    "ConfigError",
    "Episodes",
    "FieldChange",
    "FileContentError",
    "Health",
    "Imported",
    "Introspections",
    "Job",
    "JobFailedError",
    "JobRecord",
    "KeyDifference",
    "Keys",
    "Ledger",
    "LedgerFinding",
    "LedgerImport",
    "Retention",
    "Session",
    "Sessions",
    "Settings",
    "StateError",
    "StateManager",
    "Ticket",
    "UnknownSessionError",
    "Usage",
    "WaitTimeoutError",
    "WorkQueue",
    "check_health",
    "diff_changes",
    "diff_values",
    "expired_cache_entries",
    "expired_keys",
    "expired_memory_items",
    "find_events",
    "import_json",
    "import_json_folder",
    "list_archives",
    "list_checkpoints",
    "measure_usage",
    "old_episodes",
    "replay_fold",
    "replay_keys",
    "superseded_versions",
]

# Each is imported when first used, so that a command pays only for what it needs.
_MODULES = {
    "_accumulator": ["Accumulator"],
    "_archive": ["Retention", "list_archives"],
    "_cache": ["Cache"],
    "_checkpoints": ["list_checkpoints"],
    "_diff": ["FieldChange", "diff_changes", "diff_values"],
    "_episodes": ["Episodes", "Introspections"],
    "_errors": ["ConfigError", "FileContentError", "StateError"],
    "_expiry": ["expired_cache_entries", "expired_memory_items"],
    "_health": ["Check", "Health", "check_health"],
    "_jobs": ["JobRecord"],
    "_json_import": ["Imported", "import_json", "import_json_folder"],
    "_key_streams": ["Change"],
    "_keys": ["KeyDifference", "Keys"],
    "_ledger": ["Ledger", "LedgerFinding", "LedgerImport"],
    "_manager": ["StateManager"],
    "_queue": ["Job", "JobFailedError", "Ticket", "WorkQueue"],
    "_replay": ["replay_fold", "replay_keys"],
    "_retention": ["expired_keys", "old_episodes", "superseded_versions"],
    "_search": ["find_events"],
    "_sessions": ["Session", "Sessions", "UnknownSessionError"],
    "_settings": ["Settings"],
    "_usage": ["Usage", "measure_usage"],
    "_waiting": ["WaitTimeoutError"],
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
