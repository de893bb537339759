import operator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Annotated

import eventstore
from eventstore_projections import Accumulator, Cache, Settings, WorkQueue
from eventstore_projections.langgraph import EventLogMemoryStore


@dataclass
class State:
    seen: Annotated[list[int], operator.add] = field(default_factory=list)


def test_two_open_stores_share_each_kind_of_state(location):
    computed = []

    def work(store, n):
        Accumulator(store, "s", State).update(seen=[n])
        Settings(store, State).add("seen", n % 2)
        EventLogMemoryStore(store).put(("a",), str(n), {"n": n}, ttl=n and 60)
        Cache(store, {"git": 60}).get_or_compute("git", "q", lambda: computed.append(n))
        return WorkQueue(store, "ci").submit("key")

    with eventstore.open(location) as one, eventstore.open(location) as other:
        with ThreadPoolExecutor(4) as pool:
            tickets = list(pool.map(work, [one, other] * 2, range(4)))
        WorkQueue(one, "ci").claim(lease=1e-6)
        WorkQueue(other, "ci").claim(timeout=30).complete("done")
        assert [ticket.result(30) for ticket in tickets] == ["done"] * 4
        assert sorted(Accumulator(one, "s", State).get().seen) == [0, 1, 2, 3]
        assert sorted(Settings(one, State).get().seen) == [0, 1]
        assert sorted(item.key for item in EventLogMemoryStore(one).search(())) == ["1", "2", "3"]
        assert len(computed) == 1
        assert one.verify().ok
