"""An append-only, hash-chained log of events, and the projections that turn it into state."""

from eventstore._arguments import Duration
from eventstore._audit.usage import StreamUsage
from eventstore._audit.verify import Verification
from eventstore._copying.backup import Backup
from eventstore._copying.compact import Compaction
from eventstore._copying.export import Export
from eventstore._copying.import_log import import_log
from eventstore._derived.checkpoints import Checkpoint
from eventstore._errors import (
    BusyError,
    ConflictError,
    CorruptionError,
    DuplicateIdError,
    EncryptionError,
    EventStoreError,
    FormatError,
    HistoryPrunedError,
    InvalidInputError,
    InvalidValueError,
    LeaseLostError,
    LimitError,
    LogRewoundError,
    MissingExtraError,
    ProjectionError,
    ReadOnlyError,
    StorageError,
    StoreClosedError,
    StoreNotFoundError,
    UnknownPointError,
    VersionConflictError,
)
from eventstore._event import Event, NewEvent, Point
from eventstore._event_types import EventType
from eventstore._format.index_keys import IndexKey
from eventstore._format.names import stream_name, stream_parts
from eventstore._format.objects import convert
from eventstore._log.metrics import Metrics
from eventstore._projection import Index, IndexRow, Projection
from eventstore._removal.holes import Removal
from eventstore._store import Store, change_key, open

__all__ = [
    "Backup",
    "BusyError",
    "Checkpoint",
    "Compaction",
    "ConflictError",
    "CorruptionError",
    "DuplicateIdError",
    "Duration",
    "EncryptionError",
    "Event",
    "EventStoreError",
    "EventType",
    "Export",
    "FormatError",
    "HistoryPrunedError",
    "Index",
    "IndexKey",
    "IndexRow",
    "InvalidInputError",
    "InvalidValueError",
    "LeaseLostError",
    "LimitError",
    "LogRewoundError",
    "Metrics",
    "MissingExtraError",
    "NewEvent",
    "Point",
    "Projection",
    "ProjectionError",
    "ReadOnlyError",
    "Removal",
    "StorageError",
    "Store",
    "StoreClosedError",
    "StoreNotFoundError",
    "StreamUsage",
    "UnknownPointError",
    "Verification",
    "VersionConflictError",
    "change_key",
    "convert",
    "import_log",
    "open",
    "stream_name",
    "stream_parts",
]
