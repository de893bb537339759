"""For keeping a log on storage of your own. ``eventstore.testing`` has the tests for it."""

from eventstore.backends.schemes import register_storage
from eventstore.backends.storage import Storage

__all__ = ["Storage", "register_storage"]
