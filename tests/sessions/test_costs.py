"""What a session asks of the store. On a server a read is about one round trip, a commit two."""

from collections import Counter
from contextlib import ExitStack, contextmanager

import pytest

from eventstore_projections import Sessions

READS = ["read", "last", "latest", "events_at", "offsets", "version", "streams", "time_at", "now"]


@contextmanager
def counting(store):
    counts = Counter()

    def counted(name, method):
        def call(*arguments, **options):
            if name in READS:
                counts["reads"] += not (name == "now" and store.in_transaction)
            elif name == "to_event":
                counts["events"] += 1
            else:
                counts["commits"] += not store.in_transaction
            return method(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in [*READS, "append", "append_many", "atomically"]:
            patch.setattr(store, name, counted(name, getattr(store, name)))
        patch.setattr(store._log, "to_event", counted("to_event", store._log.to_event))
        yield counts


def cost_of_a_session(store):
    with counting(store) as counts, Sessions(store).run("t"):
        pass
    return counts


def test_a_session_with_its_files_and_summary_asks_little(store, keys, work):
    keys.save("features", {"a": "done"}, "agent")
    work("earlier")
    counts = cost_of_a_session(store)
    assert counts["commits"] == 3 and counts["reads"] + 2 * counts["commits"] <= 20


@pytest.mark.parametrize("kind", ["open", "running"])
def test_a_session_costs_no_more_beside_many_others(store, sessions, work, kind, capsys):
    def add(count):
        for _ in range(count):
            if kind == "open":
                sessions.start("t")
            else:
                stack.enter_context(sessions.run("t", quiet=True, directory=None))

    costs = []
    with ExitStack() as stack:
        for count in (10, 190):
            add(count)
            work(f"after {count}")
            costs.append(cost_of_a_session(store))
    assert costs[0] == costs[1]
    assert "Unfinished: 195 older sessions" in capsys.readouterr().err


def test_an_erased_session_is_not_counted_as_open(sessions):
    ids = [sessions.start("t").id for _ in range(9)]
    sessions.erase(ids[0])
    assert sessions.summary(limit=2)["unfinished_count"] == 8
    sessions.end(ids[1])
    summary = sessions.summary(limit=2)
    assert [it["session_id"] for it in summary["unfinished"]] == ids[-2:]
    assert summary["unfinished_count"] == 7


def test_an_index_of_the_first_release_is_read(store, sessions):
    sessions.end(sessions.start("t", id="ended").id)
    opening = store.append("$session/a", "$SessionStarted", {"task": "t", "mode": "m"})
    store.append("$sessions", "$RosterChanged", {"open": [opening.offset], "ended": []})
    sessions.start("t", id="b")
    assert [it.id for it in sessions.unfinished()] == ["a", "b"] and sessions.last().id == "ended"
