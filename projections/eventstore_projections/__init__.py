"""What events mean: state, episodes, sessions and the other projections of the log."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eventstore_projections._agent.accumulator import Accumulator
    from eventstore_projections._agent.cache import Cache
    from eventstore_projections._agent.jobs import JobRecord
    from eventstore_projections._agent.queue import Job, JobFailedError, Ticket, WorkQueue
    from eventstore_projections._agent.settings import Settings
    from eventstore_projections._common.expiry import expired_cache_entries, expired_memory_items
    from eventstore_projections._common.waiting import WaitTimeoutError
    from eventstore_projections._errors import ConfigError, FileContentError, StateError
    from eventstore_projections._operations.archive import Retention, list_archives
    from eventstore_projections._operations.health import Check, Health, check_health
    from eventstore_projections._operations.replay import replay_fold, replay_keys
    from eventstore_projections._operations.search import find_events
    from eventstore_projections._operations.usage import Usage, measure_usage
    from eventstore_projections._sessions.ledger import Ledger, LedgerFinding, LedgerImport
    from eventstore_projections._sessions.sessions import Session, Sessions, UnknownSessionError
    from eventstore_projections._state.checkpoints import list_checkpoints
    from eventstore_projections._state.diff import FieldChange, diff_changes, diff_values
    from eventstore_projections._state.episodes import Episodes, Introspections
    from eventstore_projections._state.json_import import Imported, import_json, import_json_folder
    from eventstore_projections._state.key_streams import Change
    from eventstore_projections._state.keys import KeyDifference, Keys
    from eventstore_projections._state.manager import StateManager
    from eventstore_projections._state.retention import (
        expired_keys,
        old_episodes,
        superseded_versions,
    )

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
    "_agent.accumulator": ["Accumulator"],
    "_operations.archive": ["Retention", "list_archives"],
    "_agent.cache": ["Cache"],
    "_state.checkpoints": ["list_checkpoints"],
    "_state.diff": ["FieldChange", "diff_changes", "diff_values"],
    "_state.episodes": ["Episodes", "Introspections"],
    "_errors": ["ConfigError", "FileContentError", "StateError"],
    "_common.expiry": ["expired_cache_entries", "expired_memory_items"],
    "_operations.health": ["Check", "Health", "check_health"],
    "_agent.jobs": ["JobRecord"],
    "_state.json_import": ["Imported", "import_json", "import_json_folder"],
    "_state.key_streams": ["Change"],
    "_state.keys": ["KeyDifference", "Keys"],
    "_sessions.ledger": ["Ledger", "LedgerFinding", "LedgerImport"],
    "_state.manager": ["StateManager"],
    "_agent.queue": ["Job", "JobFailedError", "Ticket", "WorkQueue"],
    "_operations.replay": ["replay_fold", "replay_keys"],
    "_state.retention": ["expired_keys", "old_episodes", "superseded_versions"],
    "_operations.search": ["find_events"],
    "_sessions.sessions": ["Session", "Sessions", "UnknownSessionError"],
    "_agent.settings": ["Settings"],
    "_operations.usage": ["Usage", "measure_usage"],
    "_common.waiting": ["WaitTimeoutError"],
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
