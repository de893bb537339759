"""PostgreSQL with a streaming standby: restarts, switches and failovers that lose commits."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import eventstore
from eventstore import StorageError
from eventstore_projections.langgraph import EventLogSaver
from support.graphs import chat, config, say
from support.proxy import Proxy
from support.servers import PgBouncer, Postgres, Standby, on_any_of, running, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def pair():
    """For the tests that leave both in their roles."""
    with running(Postgres()) as primary, running(Standby(primary)) as standby:
        yield primary, standby


@pytest.fixture
def doomed_pair(pair):
    """For a test that kills the primary and promotes a standby."""
    primary = pair[0]
    with running(Standby(primary)) as standby:
        yield primary, standby
    primary.kill()
    primary.start()


def data_of(store):
    return [event.data for event in store.read("s")]


def on(server, primary, location):
    return location.replace(f":{primary.port}/", f":{server.port}/")


def test_a_restart_of_the_primary_does_not_leave_us_on_the_standby(pair):
    primary, standby = pair
    with eventstore.open(on_any_of(pair, primary.location()) + "&retry_timeout=0.3") as store:
        store.append("s", "T", 1)
        standby.catch_up()
        primary.kill()
        try:
            for call in (lambda: store.head, lambda: store.append("s", "T", "lost")):
                with pytest.raises(StorageError, match=rf"refused.*{standby.port} is a standby"):
                    call()
        finally:
            primary.start()
        store.append("s", "T", 2)
        assert data_of(store) == [1, 2]


@pytest.mark.parametrize("option", ["", "&target_session_attrs=any", "&load_balance_hosts=random"])
def test_the_primary_is_found_behind_a_standby(pair, option):
    primary, standby = pair
    location = on_any_of([standby, primary], on(standby, primary, primary.location()))
    with eventstore.open(location + option) as store:
        assert store.append("s", "T").offset == store.head == 1


@pytest.mark.parametrize("source", ["variables", "service file"])
def test_hosts_that_are_named_outside_the_url(pair, monkeypatch, tmp_path, source):
    primary, standby = pair
    hosts, ports = "127.0.0.1,127.0.0.1", f"{standby.port},{primary.port}"
    location = primary.location().replace(f"127.0.0.1:{primary.port}", "")
    if source == "variables":
        monkeypatch.setenv("PGHOST", hosts)
        monkeypatch.setenv("PGPORT", ports)
    else:
        (tmp_path / "services").write_text(f"[ours]\nhost={hosts}\nport={ports}\n")
        monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))
        location += "&service=ours"
    with eventstore.open(location) as store:
        assert store.append("s", "T").offset == store.head == 1


@pytest.mark.parametrize("how", ["as the only host", "by an option"])
def test_a_standby_that_is_asked_for_is_read_and_followed(pair, how):
    primary, standby = pair
    with eventstore.open(location := primary.location()) as store:
        standby.catch_up()
        if how == "by an option":
            location = on_any_of(pair, location) + "&target_session_attrs=prefer-standby"
        else:
            location = on(standby, primary, location)
        with eventstore.open(location) as reader:
            threading.Timer(0.3, store.append, ["s", "T", "news"]).start()
            assert next(reader.subscribe(timeout=60)).data == "news"
            with pytest.raises(StorageError, match="refused: it is a standby") as caught:
                reader.append("s", "T")
            assert "password" not in str(caught.value)
            assert data_of(reader) == ["news"]
    assert "LISTEN" not in (standby.folder / "log").read_text()


def test_preferring_a_standby_makes_do_with_the_primary(postgresql):
    with eventstore.open(postgresql.location() + "&target_session_attrs=prefer-standby") as store:
        assert store.append("s", "T").offset == store.head == 1


def test_a_pooler_that_is_switched_to_a_standby_gives_no_stale_read(pair):
    primary, standby = pair
    with (
        running(PgBouncer(primary)) as pooler,
        eventstore.open(pooler.location() + "&retry_timeout=0.3") as store,
    ):
        store.append("s", "T", 1)
        pooler.point_at(standby)
        with pytest.raises(StorageError, match="is a standby"):
            data_of(store)
        pooler.point_at(primary)
        store.append("s", "T", 2)
        assert data_of(store) == [1, 2]


def test_a_promoted_standby_is_found_though_its_pooler_remembers_a_standby(doomed_pair):
    primary, standby = doomed_pair
    with running(PgBouncer(standby)) as pooler:
        with eventstore.open(on_any_of([primary, pooler], primary.location())) as store:
            store.append("s", "T", 1)
            standby.catch_up()
            primary.kill()
            threading.Timer(0.3, standby.promote).start()
            store.append("s", "T", 2)
            assert data_of(store) == [1, 2]
        with pooler.connect() as connection:
            assert connection.info.parameter_status("in_hot_standby") == "on"


def test_a_subscriber_raises_when_a_failover_loses_what_it_has_seen(doomed_pair):
    """Afterwards the log is shorter than the subscriber's offset, as long, or longer."""
    primary, standby = doomed_pair
    locations = [on_any_of(doomed_pair, primary.location()) for _ in range(4)]
    stores = [eventstore.open(location) for location in locations]
    try:
        for store in stores:
            store.append("s", "T", "kept")
        standby.fall_behind()
        *rewound, spared = subscribers = [store.subscribe(timeout=3) for store in stores]
        for store in stores[:-1]:
            store.append_many([eventstore.NewEvent("s", "T", "lost")] * 2)
        for subscriber in subscribers:
            assert next(subscriber).data == "kept"
        for subscriber in rewound:
            assert [next(subscriber).data for _ in range(2)] == ["lost", "lost"]
        primary.kill()
        standby.promote()
        for store, count in zip(stores, [1, 2, 3, 1], strict=True):
            store.append_many([eventstore.NewEvent("s", "T", "new")] * count)
        for subscriber in rewound:
            with pytest.raises(StorageError) as caught:
                next(subscriber)
            assert type(caught.value) is eventstore.LogRewoundError
        assert next(spared).data == "new"
    finally:
        for store in stores:
            store.close()


def test_a_writer_trusts_nothing_that_a_failover_took_back(doomed_pair):
    primary, standby = doomed_pair
    large = [bytes([n]) * 3000 for n in range(20)]
    alone, overtaken, in_doubt = (primary.location() for _ in range(3))

    def lose_reply_and_go_down():
        proxy.on_commit, proxy.is_down = lambda: None, True
        return "reply"

    with (
        Proxy(primary) as proxy,
        eventstore.open(on_any_of(doomed_pair, alone)) as first,
        eventstore.open(on_any_of(doomed_pair, overtaken)) as second,
        eventstore.open(on_any_of([proxy, standby], proxy.route(in_doubt))) as third,
        ThreadPoolExecutor(1) as pool,
    ):
        for store in (first, second, third):
            store.append("s", "T", "kept")
        standby.fall_behind()
        for store in (first, second):
            store.append("s", "T", large, id="lost")
            assert store.last("s").data == large
        proxy.on_commit = lose_reply_and_go_down
        unconfirmed = pool.submit(third.append, "s", "T", "once")
        wait_until(lambda: proxy.is_down)
        with eventstore.open(in_doubt) as witness:
            assert witness.wait(1, 60)
        primary.kill()
        standby.promote()

        assert unconfirmed.result().offset == 2
        assert data_of(third) == ["kept", "once"]
        with eventstore.open(on(standby, primary, overtaken)) as other:
            other.append("other", "T")  # the head is where the second writer left it
        for store in (first, second):
            assert store.last("s").data == "kept"
            assert store.atomically(lambda: store.last("s").data) == "kept"  # noqa: B023
            with pytest.raises(eventstore.VersionConflictError):
                store.append("s", "T", expected_version=2)
            assert store.append("s", "T", large, id="lost").version == 2
            assert data_of(store) == ["kept", large]
    for location in (alone, overtaken, in_doubt):
        with eventstore.open(on(standby, primary, location)) as store:
            assert store.verify().ok


class Values(eventstore.Projection):
    name = "values"
    snapshot_every = 2

    def initial(self):
        return []

    def apply(self, state, event):
        return [*state, event.data]


def test_no_reader_keeps_or_mixes_in_what_a_failover_took_back(doomed_pair):
    primary, standby = doomed_pair
    locations = [on_any_of(doomed_pair, primary.location()) for _ in range(4)]

    def fill(store, value):
        store.append_many([eventstore.NewEvent("s", "T", value)] * 40)

    def fail_over_before_the_snapshot(state):
        del Values.dump
        primary.kill()
        standby.promote()
        fill(folded, "new")
        return state

    with ExitStack() as stack:
        stores = [stack.enter_context(eventstore.open(location)) for location in locations]
        shorter, refilled, folded, threads = stores
        graph = chat(EventLogSaver(threads))
        say(graph, "kept")
        standby.fall_behind()
        say(graph, "lost")
        for store in (shorter, refilled, folded):
            fill(store, "lost")
        readers = [shorter.read(), refilled.read(), refilled.read("s", reverse=True)]
        assert [next(reader).data for reader in readers] == ["lost"] * 3
        Values.dump = staticmethod(fail_over_before_the_snapshot)
        folded.project(Values())
        fill(refilled, "new")

        for reader in readers:
            with pytest.raises(eventstore.LogRewoundError):
                list(reader)
        assert folded.project(Values()) == ["new"] * 40
        assert [m.content for m in graph.get_state(config()).values["messages"][::2]] == ["kept"]
        say(graph, "new")
        said = graph.get_state(config()).values["messages"][::2]
        assert [message.content for message in said] == ["kept", "new"]
