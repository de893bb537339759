"""Other libraries' subclasses of plain types, and freezegun's."""

import io
import os
import subprocess
import sys
import time
from collections import Counter, defaultdict
from datetime import UTC, date, datetime, timedelta
from functools import cached_property

import bson
import freezegun
import numpy
import pandas
import pendulum
import pytest

import eventstore
from eventstore import InvalidValueError
from eventstore_projections import Cache, Keys, Sessions, StateManager, WorkQueue
from support.values import exactly


class Tagged(str):
    def __init__(self, _):
        self.language = "en"


class Metres(float):
    __slots__ = ("unit",)

    def __init__(self, _):
        self.unit = "m"


class Money(float):
    def __init__(self, _):
        self._currency = "EUR"

    @property
    def currency(self):
        return self._currency


class Page(list):
    def __init__(self, items, cursor):
        super().__init__(items)
        self.cursor = cursor


class FirstOfEach(dict):
    """As a web framework's query arguments: it holds lists, and shows their first items."""

    def __iter__(self):
        return super().__iter__()

    def __getitem__(self, key):
        return super().__getitem__(key)[0]


class Dotted(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class Words(str):
    @cached_property
    def count_of_words(self):
        return len(self.split())


def counted(text):
    words = Words(text)
    assert words.count_of_words == 2
    return words


LOSSY = {
    "NaT": pandas.NaT,
    "nanoseconds": pandas.Timestamp("2026-01-16 14:31:00.000000001"),
    "a nanosecond": pandas.Timedelta(1),
    "the year 20000": pandas.Timestamp(numpy.datetime64("20000-01-01")),
    "a month": pendulum.duration(months=1),
    "a subtype": bson.Binary(bytes(16), 4),
    "a zone": time.gmtime(0),
    "fractions of seconds": os.stat("."),
    "an attribute": Tagged("hello"),
    "a property": Money(1.5),
    "two ends": pendulum.interval(pendulum.date(2026, 1, 1), pendulum.date(2026, 1, 3)),
    "a slot": Metres(1.5),
    "a cursor": Page([1], "next"),
    "several values": FirstOfEach(tag=["a", "b"]),
}


@pytest.mark.parametrize("name", LOSSY)
def test_a_subclass_that_holds_more_than_its_base_is_refused(store, name):
    with pytest.raises(InvalidValueError, match=r"value\['a'\]\[0\]: this \w+ holds something"):
        store.append("s", "T", {"a": [LOSSY[name]]})
    assert store.head == 0


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (pandas.Timestamp("2026-01-16 14:31Z"), datetime(2026, 1, 16, 14, 31, tzinfo=UTC)),
        (pandas.Timedelta(numpy.timedelta64(90, "s")), timedelta(seconds=90)),
        (pendulum.datetime(2026, 1, 16), datetime(2026, 1, 16, fold=1, tzinfo=UTC)),
        (pendulum.date(2026, 1, 16), date(2026, 1, 16)),
        (pendulum.duration(hours=-21), timedelta(hours=-21)),
        (numpy.float64("nan"), float("nan")),
        (numpy.str_("a"), "a"),
        (bson.Int64(3), 3),
        (Counter("aab"), {"a": 2, "b": 1}),
        (defaultdict(list, a=[1]), {"a": [1]}),
        (Dotted(a=[1]), {"a": [1]}),
        (Page([1], None), [1]),
        (counted("two words"), "two words"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_one_that_holds_no_more_comes_back_plain(store, value, plain):
    assert exactly(store.append("s", "T", value).data) == exactly(plain)


def test_deadlines_follow_a_stopped_clock(path):
    with freezegun.freeze_time("2030-01-01") as clock, StateManager({"data_dir": path}) as state:
        state.save_state("code", 4711, ttl=60)
        cache, queue = Cache(state.store, ttls={"search": 60}), WorkQueue(state.store, "ci")
        cache.set("search", "query", "answer")
        queue.submit("job")
        queue.claim(lease=60)
        Sessions(state.store).start("Task").end()
        checkpoint = state.store.checkpoint()
        assert (state.load_state("code"), cache.get("search", "query")) == (4711, "answer")
        clock.tick(61)
        assert (state.load_state("code"), cache.get("search", "query")) == (None, None)
        assert [job.state for job in queue.jobs()] == ["stalled"]
        assert state.load_state("code", at=checkpoint) == 4711
        assert state.store.verify().ok


def test_times_are_stored_and_exported_alike_under_a_stopped_clock(store, tmp_path):
    times = [datetime(2030, 1, 1, tzinfo=UTC), date(2030, 1, 1)]
    Keys(store).save("before", times)
    with freezegun.freeze_time("2030-01-01"):
        Keys(store).save("during", [datetime.now(UTC), date.today(), *times])
        store.export(file := io.BytesIO())
        eventstore.import_log(io.BytesIO(file.getvalue()), tmp_path / "copy")
    with eventstore.open(tmp_path / "copy") as copy:
        assert exactly(Keys(copy).as_dict()) == exactly({"before": times, "during": times * 2})


IMPORTED_WHILE_STOPPED = """
import datetime, freezegun
with freezegun.freeze_time("2020-01-01"):
    import eventstore, eventstore_projections
    keys = eventstore_projections.Keys(eventstore.open())
    keys.save("during", 1, ttl=60)
    keys.store.checkpoint()
keys.save("after", [datetime.datetime(2026, 1, 16), datetime.date(2026, 1, 16)], ttl=60)
keys.store.checkpoint()
print(keys.load("after"), len(keys.store.checkpoints()), keys.store.verify().ok)
"""


def test_the_library_may_be_imported_under_a_stopped_clock():
    printed = subprocess.check_output([sys.executable, "-c", IMPORTED_WHILE_STOPPED], text=True)
    assert printed == "[datetime.datetime(2026, 1, 16, 0, 0), datetime.date(2026, 1, 16)] 2 True\n"
