"""The shipped contract, on each of our backends."""

import contextlib

import pytest

from eventstore.backends import open_backend
from eventstore.backends.keys import find_key
from eventstore.testing import StorageContract
from support.servers import ALSO_ENCRYPTED, SERVERS


@ALSO_ENCRYPTED
class TestOurs(StorageContract):
    @pytest.fixture
    def _stranger(self, _location, backend_name):
        """On a server, another backend on the same log, as another process would have."""
        other = _location + "&pool_size=3" * (backend_name in SERVERS)
        with contextlib.closing(open_backend(other, readonly=False, key=find_key(None))) as opened:
            yield opened
