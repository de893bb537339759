"""Processes that are killed and paused while their clocks jump, and the check of what they saw."""

from dataclasses import replace
from datetime import timedelta

import msgspec
import pytest

from support.faults import histories


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    calls, events, pauses = histories.record(tmp_path_factory.mktemp("history"), 0, kills=40)
    assert pauses
    return calls, events


pytestmark = pytest.mark.xdist_group("histories")


def test_all_were_told_of_one_order(history):
    calls, events = history
    histories.check(calls, events)
    assert {call.outcome for call in calls} >= {"done", "refused", "unknown", "read"}


def last(calls, kind, outcome):
    found = [call for call in calls if (call.kind, call.outcome) == (kind, outcome)]
    return max(found, key=lambda call: call.began)


def forgeries(calls, events):
    def with_call(old, **changes):
        return [replace(call, **changes) if call is old else call for call in calls], events

    def with_event(old, **changes):
        return calls, [msgspec.structs.replace(e, **changes) if e is old else e for e in events]

    counted = [event for event in events if event.stream == "counter"]
    write = last(calls, "append", "done")
    early = min((call for call in calls if call.outcome == "done"), key=lambda call: call.offset)
    return {
        "a gap": (calls, [event for event in events if event is not counted[0]]),
        "time ran backwards": with_event(events[-1], time=events[-2].time - timedelta.resolution),
        "without a winner": with_call(
            last(calls, "compare_and_set", "refused"), detail=len(counted)
        ),
        "a lost write": with_call(write, detail="another hash"),
        "a lost update": with_event(counted[-1], data=counted[-2].data),
        "two winners": with_event(counted[-1], version=counted[-2].version),
        "a refused write is there": with_call(write, outcome="refused"),
        "a stale read": with_call(last(calls, "read_counter", "read"), offset=0),
        "a part of a batch": with_call(write, kind="batch"),
        "went before": with_call(early, began=write.ended + 1),
        "nobody wrote": with_event(events[0], meta={"token": "nobody's"}),
    }


def test_the_checker_finds_each_kind_of_fault(history):
    for fault, forged in forgeries(*history).items():
        with pytest.raises(AssertionError, match=fault):
            histories.check(*forged)
