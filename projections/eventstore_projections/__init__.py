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
    from eventstore_projections._errors import UnknownStatePointError as UnknownStatePointError
    from eventstore_projections._keys.diff import diff_changes as diff_changes
    from eventstore_projections._keys.events import KeyChange as KeyChange
    from eventstore_projections._keys.keys import KeyDifference as KeyDifference
    from eventstore_projections._keys.keys import Keys as Keys
    from eventstore_projections._kit.attribution import attributed as attributed
    from eventstore_projections._kit.diff import FieldChange as FieldChange
    from eventstore_projections._kit.diff import diff_values as diff_values
    from eventstore_projections._kit.messages import Message as Message
    from eventstore_projections._kit.messages import MessageRow as MessageRow
    from eventstore_projections._kit.messages import read_messages as read_messages
    from eventstore_projections._kit.project import Project as Project
    from eventstore_projections._kit.shared_file import (
        FileChangedError as FileChangedError,
    )
    from eventstore_projections._kit.text_files import parse_json as parse_json
    from eventstore_projections._kit.waiting import WaitTimeoutError as WaitTimeoutError
    from eventstore_projections._manager.json_import import JsonImport as JsonImport
    from eventstore_projections._manager.json_import import import_json as import_json
    from eventstore_projections._manager.json_import import import_json_folder as import_json_folder
    from eventstore_projections._manager.manager import StateManager as StateManager
    from eventstore_projections._manager.persistence import JSONPersistence as JSONPersistence
    from eventstore_projections._manager.persistence import PersistenceLayer as PersistenceLayer
    from eventstore_projections._models.accumulator import Accumulator as Accumulator
    from eventstore_projections._models.settings import Settings as Settings
    from eventstore_projections._queue.jobs import JobRecord as JobRecord
    from eventstore_projections._queue.jobs import JobState as JobState
    from eventstore_projections._queue.queue import Job as Job
    from eventstore_projections._queue.queue import JobFailedError as JobFailedError
    from eventstore_projections._queue.queue import Ticket as Ticket
    from eventstore_projections._queue.queue import WorkQueue as WorkQueue
    from eventstore_projections._recordings.decorator import idempotency_key as idempotency_key
    from eventstore_projections._recordings.decorator import recorded as recorded
    from eventstore_projections._recordings.errors import CallInDoubtError as CallInDoubtError
    from eventstore_projections._recordings.errors import DivergenceError as DivergenceError
    from eventstore_projections._recordings.errors import RecordedError as RecordedError
    from eventstore_projections._recordings.errors import (
        UnknownRecordingError as UnknownRecordingError,
    )
    from eventstore_projections._recordings.reading import Call as Call
    from eventstore_projections._recordings.reading import CallPair as CallPair
    from eventstore_projections._recordings.reading import Recording as Recording
    from eventstore_projections._recordings.recordings import Recordings as Recordings
    from eventstore_projections._sessions.brief import Brief as Brief
    from eventstore_projections._sessions.hosted import HostedSessions as HostedSessions
    from eventstore_projections._sessions.init import init_project as init_project
    from eventstore_projections._sessions.ledger.finding import LedgerFinding as LedgerFinding
    from eventstore_projections._sessions.ledger.git_merge import prepare_merge as prepare_merge
    from eventstore_projections._sessions.ledger.importing import LedgerImport as LedgerImport
    from eventstore_projections._sessions.ledger.ledger import Ledger as Ledger
    from eventstore_projections._sessions.ledger.overwritten import Overwritten as Overwritten
    from eventstore_projections._sessions.notes import Note as Note
    from eventstore_projections._sessions.session import Session as Session
    from eventstore_projections._sessions.sessions import Sessions as Sessions
    from eventstore_projections._sessions.spans import SessionSpan as SessionSpan
    from eventstore_projections._sessions.summary import format_summary as format_summary
    from eventstore_projections._upkeep.checkpoints import list_checkpoints as list_checkpoints
    from eventstore_projections._upkeep.find import find_events as find_events
    from eventstore_projections._upkeep.health import Health as Health
    from eventstore_projections._upkeep.health import HealthCheck as HealthCheck
    from eventstore_projections._upkeep.health import check_health as check_health
    from eventstore_projections._upkeep.messages import messages as messages
    from eventstore_projections._upkeep.replay import replay_fold as replay_fold
    from eventstore_projections._upkeep.replay import replay_keys as replay_keys
    from eventstore_projections._upkeep.retention import Retention as Retention
    from eventstore_projections._upkeep.retention import list_archives as list_archives
    from eventstore_projections._upkeep.search import Hit as Hit
    from eventstore_projections._upkeep.search import search as search
    from eventstore_projections._upkeep.usage import GroupUsage as GroupUsage
    from eventstore_projections._upkeep.usage import StoreUsage as StoreUsage
    from eventstore_projections._upkeep.usage import measure_usage as measure_usage
    from eventstore_projections.kinds import built_in_projections as built_in_projections
else:
    from eventstore_projections._kit.lazy import export_lazily

    export_lazily(
        globals(),
        {
            "_cache.cache": "Cache",
            "_episodes.episodes": "Episode Episodes Introspections",
            "_errors": "ConfigError FileContentError StateError "
            "UnknownSessionError UnknownStatePointError",
            "_keys.diff": "diff_changes",
            "_keys.events": "KeyChange",
            "_keys.keys": "KeyDifference Keys",
            "_kit.attribution": "attributed",
            "_kit.diff": "FieldChange diff_values",
            "_kit.messages": "Message MessageRow read_messages",
            "_kit.text_files": "parse_json",
            "_kit.waiting": "WaitTimeoutError",
            "_manager.json_import": "JsonImport import_json import_json_folder",
            "_manager.persistence": "JSONPersistence PersistenceLayer",
            "_manager.manager": "StateManager",
            "_models.accumulator": "Accumulator",
            "_models.settings": "Settings",
            "_queue.jobs": "JobRecord JobState",
            "_queue.queue": "Job JobFailedError Ticket WorkQueue",
            "_recordings.decorator": "idempotency_key recorded",
            "_recordings.errors": "CallInDoubtError DivergenceError RecordedError "
            "UnknownRecordingError",
            "_recordings.reading": "Call CallPair Recording",
            "_recordings.recordings": "Recordings",
            "_sessions.spans": "SessionSpan",
            "_sessions.ledger.importing": "LedgerImport",
            "_sessions.ledger.ledger": "Ledger",
            "_kit.project": "Project",
            "_sessions.brief": "Brief",
            "_sessions.hosted": "HostedSessions",
            "_sessions.init": "init_project",
            "_sessions.ledger.finding": "LedgerFinding",
            "_sessions.ledger.git_merge": "prepare_merge",
            "_sessions.ledger.overwritten": "Overwritten",
            "_sessions.notes": "Note",
            "_kit.shared_file": "FileChangedError",
            "_sessions.session": "Session",
            "_sessions.sessions": "Sessions",
            "_sessions.summary": "format_summary",
            "_upkeep.checkpoints": "list_checkpoints",
            "_upkeep.find": "find_events",
            "_upkeep.health": "Health HealthCheck check_health",
            "_upkeep.messages": "messages",
            "_upkeep.replay": "replay_fold replay_keys",
            "_upkeep.retention": "Retention list_archives",
            "_upkeep.search": "Hit search",
            "_upkeep.usage": "GroupUsage StoreUsage measure_usage",
            "kinds": "built_in_projections",
        },
    )
