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
