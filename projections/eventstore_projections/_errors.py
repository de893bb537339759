"""The errors that projections add to the log's."""

from eventstore import EventStoreError, InvalidInputError, UnknownPointError


class StateError(EventStoreError):
    """A request about state was refused: a limit, an unknown checkpoint, a failed flush."""


class ConfigError(StateError, InvalidInputError):
    """A configuration value is wrong."""


class UnknownStatePointError(StateError, UnknownPointError):
    """State was asked for at a point that the log does not have."""


class FileContentError(StateError, InvalidInputError):
    """A file that people keep by hand cannot be read. The message has the file, line and cause."""


class UnknownSessionError(StateError, LookupError):
    """No session has that id."""

    def __init__(self, id: str) -> None:
        super().__init__(id)
        self.id = id

    def __str__(self) -> str:
        return f"There is no session {self.id!r:.200}. See `eventstore session list`."
