import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import eventstore
from support.proxy import Proxy
from support.servers import SERVERS


@pytest.fixture(params=SERVERS)
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def proxy(server):
    with Proxy(server) as relay:
        yield relay


@pytest.fixture
def stalled_writer():
    """``with stalled_writer(location) as runs``: it holds the lock in silence until the end.

    Then it commits, and ``runs`` has an item for each time that its transaction was run.
    """

    @contextlib.contextmanager
    def stalling(location):
        has_lock, may_go_on, runs = threading.Event(), threading.Event(), []

        def work():
            runs.append(store.head)
            store.append("s", "T", "stalled")
            has_lock.set()
            may_go_on.wait()

        # Its pool_size keeps it from sharing a backend with the test's other stores.
        with eventstore.open(f"{location}&pool_size=2") as store, ThreadPoolExecutor(1) as pool:
            result = pool.submit(store.atomically, work)
            try:
                assert has_lock.wait(60)
                yield runs
            finally:
                may_go_on.set()
            result.result()

    return stalling
