import asyncio
import multiprocessing

import pytest

import eventstore
from agent_state.conftest import clock  # noqa: F401


@pytest.fixture
def in_two_processes():
    """Awaits ``work(store, n)`` in two children at once. They fork, to spare the imports."""

    def run(location, work):
        context = multiprocessing.get_context("fork")
        ready = context.Barrier(2)

        def child(n):
            with eventstore.open(location) as store:
                ready.wait(60)
                asyncio.run(work(store, n))

        children = [context.Process(target=child, args=[n], daemon=True) for n in range(2)]
        for process in children:
            process.start()
        for process in children:
            process.join()
        assert [process.exitcode for process in children] == [0, 0]

    return run
