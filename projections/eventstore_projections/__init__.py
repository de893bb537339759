"""What events mean: state, episodes, sessions and the other projections of the log."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from eventstore_projections._cache.cache import Cache as Cache
    from eventstore_projections._episodes.episodes import Episode as Episode
    from eventstore_projections._episodes.episodes import Episodes as Episodes
    from eventstore_projections._episodes.episodes import Introspections as Introspections
    from eventstore_projections._errors import ConfigError as ConfigError
    from eventstore_projections._errors import FileContentError as FileContentError
    from eventstore_projections._errors import StateError as StateError
    from eventstore_projections._errors import UnknownSessionError as UnknownSessionError
    from eventstore_projections._keys.events import KeyChange as KeyChange
    from eventstore_projections._keys.keys import KeyDifference as KeyDifference
    from eventstore_projections._keys.keys import Keys as Keys
    from eventstore_projections._kit.diff import FieldChange as FieldChange
    from eventstore_projections._kit.diff import diff_values as diff_values
    from eventstore_projections._kit.waiting import WaitTimeoutError as WaitTimeoutError
    from eventstore_projections._manager.json_import import JsonImport as JsonImport
    from eventstore_projections._manager.json_import import import_json as import_json
    from eventstore_projections._manager.json_import import import_json_folder as import_json_folder
    from eventstore_projections._manager.manager import StateManager as StateManager
    from eventstore_projections._models.accumulator import Accumulator as Accumulator
    from eventstore_projections._models.settings import Settings as Settings
    from eventstore_projections._queue.jobs import JobRecord as JobRecord
    from eventstore_projections._queue.jobs import JobState as JobState
    from eventstore_projections._queue.queue import Job as Job
    from eventstore_projections._queue.queue import JobFailedError as JobFailedError
    from eventstore_projections._queue.queue import Ticket as Ticket
    from eventstore_projections._queue.queue import WorkQueue as WorkQueue
    from eventstore_projections._sessions.ledger.importing import LedgerImport as LedgerImport
    from eventstore_projections._sessions.ledger.ledger import Ledger as Ledger
    from eventstore_projections._sessions.ledger.ledger import LedgerFinding as LedgerFinding
    from eventstore_projections._sessions.session import Session as Session
    from eventstore_projections._sessions.sessions import Sessions as Sessions
    from eventstore_projections._upkeep.find import find_events as find_events
    from eventstore_projections._upkeep.health import Health as Health
    from eventstore_projections._upkeep.health import HealthCheck as HealthCheck
    from eventstore_projections._upkeep.health import check_health as check_health
    from eventstore_projections._upkeep.kinds import (
        built_in_projections as built_in_projections,
    )
    from eventstore_projections._upkeep.retention import Retention as Retention
    from eventstore_projections._upkeep.retention import list_archives as list_archives
    from eventstore_projections._upkeep.usage import StoreUsage as StoreUsage
    from eventstore_projections._upkeep.usage import measure_usage as measure_usage
else:
    from eventstore_projections._kit.lazy import export_lazily

    export_lazily(
        globals(),
        {
            "_models.accumulator": "Accumulator",
            "_cache.cache": "Cache",
            "_queue.jobs": "JobRecord JobState",
            "_queue.queue": "Job JobFailedError Ticket WorkQueue",
            "_models.settings": "Settings",
            "_kit.waiting": "WaitTimeoutError",
            "_errors": "ConfigError FileContentError StateError UnknownSessionError",
            "_upkeep.kinds": "built_in_projections",
            "_upkeep.health": "Health HealthCheck check_health",
            "_upkeep.retention": "Retention list_archives",
            "_upkeep.find": "find_events",
            "_upkeep.usage": "StoreUsage measure_usage",
            "_sessions.ledger.ledger": "Ledger LedgerFinding",
            "_sessions.ledger.importing": "LedgerImport",
            "_sessions.session": "Session",
            "_sessions.sessions": "Sessions",
            "_kit.diff": "FieldChange diff_values",
            "_episodes.episodes": "Episode Episodes Introspections",
            "_manager.json_import": "JsonImport import_json import_json_folder",
            "_keys.events": "KeyChange",
            "_keys.keys": "KeyDifference Keys",
            "_manager.manager": "StateManager",
        },
    )
