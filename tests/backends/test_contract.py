"""The shipped contract, on each of our backends."""

import contextlib

import pytest

from eventstore.backends import open_backend
from eventstore.backends.keys import find_key
from eventstore.testing import StorageContract
from support.platforms import posix
from support.servers import ALSO_ENCRYPTED, SERVERS


@ALSO_ENCRYPTED
class TestOurs(StorageContract):
    @pytest.fixture
    def _stranger(self, _location, backend_name):
        """On a server, another backend on the same log, as another process would have."""
        other = _location + "&pool_size=3" * (backend_name in SERVERS)
        with contextlib.closing(open_backend(other, readonly=False, key=find_key(None))) as opened:
            yield opened

    @posix
    def test_a_killed_writer_leaves_its_commits_and_no_lock(self, request, backend_name):
        if backend_name == "mongodb":
            pytest.skip("it waits 20 s for the server; test_faults does this with a short wait")
        super().test_a_killed_writer_leaves_its_commits_and_no_lock(
            request.getfixturevalue("_backend")
        )
