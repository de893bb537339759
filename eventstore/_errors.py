"""Every error that the log raises, and when."""


class EventStoreError(Exception):
    """The base of every error from this library."""


class InvalidInputError(EventStoreError, ValueError):
    """An argument was refused. Nothing was written."""


class InvalidValueError(InvalidInputError):
    """A value cannot be stored exactly, or does not fit the class that the reader named."""


class LimitError(InvalidInputError):
    """A value is too large or too deep, or a name too long."""


class UnknownPointError(InvalidInputError):
    """An offset, time or checkpoint id names no place in this log."""


class EncryptionError(InvalidInputError):
    """A key is wrong, missing or of no use there, or a plain copy was not asked for by name."""


class ConflictError(EventStoreError):
    """A write was refused because of another write."""


class VersionConflictError(ConflictError):
    """The stream's version or the log's head was not the expected one. Worth a retry."""


class DuplicateIdError(ConflictError):
    """An event id was used again with other content."""


class BusyError(ConflictError):
    """Someone else holds what was asked for, and did not let go in time."""


class LeaseLostError(ConflictError):
    """A lease has passed to someone else, or what it held has ended."""


class HistoryPrunedError(EventStoreError):
    """The answer lay in events that retention has removed."""


class ProjectionError(EventStoreError):
    """A fold, an index or an upcaster failed, or a fold's state cannot be snapshotted."""


class StoreNotFoundError(EventStoreError):
    """There is no store where one had to exist already."""


class FormatError(EventStoreError):
    """The location holds something else than a store that this release can read."""


class ReadOnlyError(EventStoreError):
    """A write was tried on a store opened with ``readonly=True``."""


class StoreClosedError(EventStoreError):
    """The store was used after ``close()``."""


class StorageError(EventStoreError):
    """The disk or the server failed: it is full, unreachable or forbidden."""


class LogRewoundError(StorageError):
    """The log has lost events that a reader saw, as after a failover to a lagging standby."""


class CorruptionError(EventStoreError):
    """Stored bytes are not those that were written."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        return f"The store is damaged: {self.problem}. Run `eventstore verify` to see how far."


class MissingExtraError(EventStoreError, ImportError):
    """A feature needs an optional dependency that is not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(feature, extra)

    def __str__(self) -> str:
        feature, extra = self.args
        return f"{feature} needs the {extra!r} extra: pip install 'agent-eventstore[{extra}]'"


def closed_error() -> StoreClosedError:
    return StoreClosedError("The store is closed. Open it again to use it.")


def reentry_error() -> EventStoreError:
    return EventStoreError(
        "The store cannot be written from inside another of its calls, as from a projection or "
        "a signal handler. Set a flag there, and write once the call has returned."
    )
