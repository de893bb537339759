import asyncio

from langgraph.checkpoint.conformance import checkpointer_test, validate

from eventstore_projections.langgraph import EventLogSaver
from support.servers import ALSO_ENCRYPTED


@ALSO_ENCRYPTED
def test_the_official_suite_passes_in_full(location):
    with EventLogSaver.from_conn_string(location) as saver:

        @checkpointer_test(name="EventLogSaver")
        async def registered():
            yield saver

        results = asyncio.run(validate(registered)).results.values()
        assert [failure for result in results for failure in result.failures or ()] == []
        assert sum(result.tests_passed for result in results) == 81
        assert saver.store.verify().ok
