"""The tests that every backend must pass. They need pytest."""

import pytest

pytest.register_assert_rewrite("eventstore._contract")

from eventstore._contract import StorageContract  # noqa: E402

__all__ = ["StorageContract"]
