"""What events mean: state, episodes, sessions and the other projections of the log."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from eventstore_projections._agent.accumulator import Accumulator as Accumulator
    from eventstore_projections._agent.cache import Cache as Cache
    from eventstore_projections._agent.jobs import JobRecord as JobRecord
    from eventstore_projections._agent.jobs import JobState as JobState
    from eventstore_projections._agent.queue import Job as Job
    from eventstore_projections._agent.queue import JobFailedError as JobFailedError
    from eventstore_projections._agent.queue import Ticket as Ticket
    from eventstore_projections._agent.queue import WorkQueue as WorkQueue
    from eventstore_projections._agent.settings import Settings as Settings
    from eventstore_projections._common.waiting import WaitTimeoutError as WaitTimeoutError
    from eventstore_projections._errors import ConfigError as ConfigError
    from eventstore_projections._errors import FileContentError as FileContentError
    from eventstore_projections._errors import StateError as StateError
    from eventstore_projections._errors import UnknownSessionError as UnknownSessionError
    from eventstore_projections._operations.derived import (
        built_in_projections as built_in_projections,
    )
    from eventstore_projections._operations.health import Health as Health
    from eventstore_projections._operations.health import HealthCheck as HealthCheck
    from eventstore_projections._operations.health import check_health as check_health
    from eventstore_projections._operations.retention import Retention as Retention
    from eventstore_projections._operations.retention import list_archives as list_archives
    from eventstore_projections._operations.search import find_events as find_events
    from eventstore_projections._operations.usage import StoreUsage as StoreUsage
    from eventstore_projections._operations.usage import measure_usage as measure_usage
    from eventstore_projections._sessions.ledger import Ledger as Ledger
    from eventstore_projections._sessions.ledger import LedgerFinding as LedgerFinding
    from eventstore_projections._sessions.ledger_import import LedgerImport as LedgerImport
    from eventstore_projections._sessions.session import Session as Session
    from eventstore_projections._sessions.sessions import Sessions as Sessions
    from eventstore_projections._state.diff import FieldChange as FieldChange
    from eventstore_projections._state.diff import diff_values as diff_values
    from eventstore_projections._state.episodes import Episode as Episode
    from eventstore_projections._state.episodes import Episodes as Episodes
    from eventstore_projections._state.episodes import Introspections as Introspections
    from eventstore_projections._state.json_import import JsonImport as JsonImport
    from eventstore_projections._state.json_import import import_json as import_json
    from eventstore_projections._state.json_import import import_json_folder as import_json_folder
    from eventstore_projections._state.key_streams import KeyChange as KeyChange
    from eventstore_projections._state.keys import KeyDifference as KeyDifference
    from eventstore_projections._state.keys import Keys as Keys
    from eventstore_projections._state.manager import StateManager as StateManager
else:
    from eventstore_projections._common.lazy import export_lazily

    export_lazily(
        globals(),
        {
            "_agent.accumulator": "Accumulator",
            "_agent.cache": "Cache",
            "_agent.jobs": "JobRecord JobState",
            "_agent.queue": "Job JobFailedError Ticket WorkQueue",
            "_agent.settings": "Settings",
            "_common.waiting": "WaitTimeoutError",
            "_errors": "ConfigError FileContentError StateError UnknownSessionError",
            "_operations.derived": "built_in_projections",
            "_operations.health": "Health HealthCheck check_health",
            "_operations.retention": "Retention list_archives",
            "_operations.search": "find_events",
            "_operations.usage": "StoreUsage measure_usage",
            "_sessions.ledger": "Ledger LedgerFinding",
            "_sessions.ledger_import": "LedgerImport",
            "_sessions.session": "Session",
            "_sessions.sessions": "Sessions",
            "_state.diff": "FieldChange diff_values",
            "_state.episodes": "Episode Episodes Introspections",
            "_state.json_import": "JsonImport import_json import_json_folder",
            "_state.key_streams": "KeyChange",
            "_state.keys": "KeyDifference Keys",
            "_state.manager": "StateManager",
        },
    )
