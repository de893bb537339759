"""MongoDB with a secondary: the options of real URLs, stalled writers, and elections."""

import contextlib
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, quote_plus

import pytest

import eventstore
from eventstore import StorageError
from support.servers import Mongo, Secondary, on_any_of, running, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def replica_set():
    with running(Mongo()) as first, running(Secondary(first)) as second:
        yield first, second


@pytest.fixture
def members(replica_set):
    """The primary, and the secondary."""
    first, second = replica_set
    wait_until(lambda: first.is_primary() != second.is_primary())
    return (first, second) if first.is_primary() else (second, first)


@pytest.fixture
def location(members):
    return on_any_of(members, members[0].location())


def data_of(store):
    return [event.data for event in store.read("s")]


@pytest.mark.parametrize(
    "options",
    [
        "readPreference=secondaryPreferred",
        "readPreference=secondary&maxStalenessSeconds=90",
        "readConcernLevel=majority&w=0&retryWrites=false&retryReads=false",
        "minPoolSize=20&maxPoolSize=100",
        "minPoolSize=20&uuidRepresentation=standard&datetime_conversion=DATETIME_MS&tz_aware=true",
        "maxPoolSize=1&appName=@ours@&timeoutMS=60000&compressors=zlib",
        "maxPoolSize=0;replicaSet=tests;w=majority",
    ],
)
def test_no_option_breaks_a_promise(location, options, stalled_writer):
    location += f"&stall_timeout=0.5&{options}"
    with eventstore.open(location) as store:
        with stalled_writer(location):
            started = time.monotonic()
            event = store.append("s", "T", "waiter")
            assert time.monotonic() - started < 30  # sooner than MongoDB would see to it
            assert next(store.subscribe()) == event and store.now() >= event.time
        assert data_of(store) == ["waiter", "stalled"]


def test_the_urls_name_and_pool_reach_the_server(members, location):
    name = uuid.uuid4().hex
    everyone = {"idleConnections": True, "allUsers": True}
    ours = [{"$currentOp": everyone}, {"$match": {"appName": name}}]
    with (
        eventstore.open(f"{location}&appName={name}&minPoolSize=20"),
        members[0].connect() as admin,
    ):
        wait_until(lambda: len(list(admin.admin.aggregate(ours))) >= 20)


@pytest.mark.parametrize(
    ("password", "escape"),
    [("a b+c@%", quote_plus), ("a b+c@%", quote), ("a+b", str)],
    ids=["quote_plus", "quote", "a plus as it is"],
)
def test_passwords_as_they_are_escaped(mongodb, password, escape):
    with mongodb.connect() as client:
        client.eventstore.command(
            "createUser", user := uuid.uuid4().hex, pwd=password, roles=["readWrite"]
        )
    with eventstore.open(mongodb.location(user=user, password=escape(password))) as store:
        assert store.append("s", "T").offset == 1
    with pytest.raises(StorageError, match="Check the user and the password"):
        eventstore.open(mongodb.location(user=user, password=escape(password) + "+"))


@pytest.mark.parametrize("others_timeout", [0.2, 60])
def test_a_waiter_leaves_other_logs_alone(members, stalled_writer, others_timeout):
    url = on_any_of(members, members[0].url())
    ours, theirs = f"{url}?log=ours&stall_timeout=0.5", f"{url}?log=theirs"
    with (
        eventstore.open(ours) as store,
        stalled_writer(f"{theirs}&stall_timeout={others_timeout}") as others_runs,
        stalled_writer(ours) as our_runs,
    ):
        store.append("s", "T")
    assert (len(our_runs), len(others_runs)) == (2, 1)


def test_a_writer_is_judged_by_its_own_timeout(server, stalled_writer):
    location = server.location()
    with eventstore.open(location + "&stall_timeout=0.2") as store, ThreadPoolExecutor(1) as pool:
        with stalled_writer(location + "&stall_timeout=60") as runs:
            result = pool.submit(store.append, "s", "T", "waiter")
            time.sleep(1)
        result.result()
        assert (data_of(store), len(runs)) == (["stalled", "waiter"], 1)


def test_a_stalled_writer_of_the_first_release_is_ended_too(mongodb, monkeypatch, stalled_writer):
    monkeypatch.setattr("eventstore.backends.server.mongo_stalls.DEFAULT_STALL_SECONDS", 0.5)
    location = mongodb.location() + "&stall_timeout=0.2"
    with eventstore.open(location) as store, contextlib.ExitStack() as stack:
        with monkeypatch.context() as unlabelled:
            unlabelled.setattr("eventstore.backends.server.mongo.label", lambda *_: None)
            stack.enter_context(stalled_writer(location))
        started = time.monotonic()
        assert store.append("s", "T").offset == 1
        assert time.monotonic() - started < 30


def test_a_time_tells_commits_apart(mongodb):
    with eventstore.open(mongodb.location()) as store:
        for _ in range(20):
            before, event, after = store.now(), store.append("s", "T"), store.now()
            assert before < event.time <= after
            assert event.time.microsecond % 1000 == 999  # later than any now() of its millisecond


def test_a_new_primary_is_not_read_until_it_knows_what_was_committed(members, location):
    """The fail point keeps it from learning that, as a cut in the network would."""
    _, secondary = members

    def keep_unaware(mode):
        client.admin.command("configureFailPoint", "disableSnapshotting", mode=mode)

    def catch_up():
        keep_unaware("off")
        client.elsewhere.things.insert_one({})

    with eventstore.open(location) as store, secondary.connect() as client:
        store.append("s", "T", 1)
        keep_unaware("alwaysOn")
        try:
            store.append("s", "T", 2)
            secondary.step_up()
        finally:
            (timer := threading.Timer(1, catch_up)).start()
        try:
            assert data_of(store) == [1, 2]
        finally:
            timer.join()


def test_a_direct_connection_does_not_go_on_reading_a_deposed_primary(members):
    primary, secondary = members
    location = primary.location() + "&directConnection=true&retry_timeout=0.3"
    with eventstore.open(location) as store:
        store.append("s", "T", 1)
        secondary.step_up()
        wait_until(lambda: not primary.is_primary())
        for call in (lambda: store.append("s", "T"), lambda: data_of(store)):
            with pytest.raises(StorageError, match="directConnection=true does not tie"):
                call()
    with eventstore.open(location, readonly=True) as asked_for:
        assert data_of(asked_for) == [1]


@pytest.mark.slow
def test_writers_and_a_subscriber_through_the_death_of_the_primary():
    def write(store):
        return [store.atomically(lambda: store.append("s", "T", store.head)) for _ in range(30)]

    with (
        running(Mongo()) as first,
        running(Secondary(first)) as second,
        running(Secondary(first)) as third,
        contextlib.ExitStack() as stack,
        ThreadPoolExecutor(3) as pool,
    ):
        location = on_any_of([first, second, third], first.location()) + "&retry_timeout=120"
        reader, *writers = (
            stack.enter_context(eventstore.open(f"{location}&pool_size={n}")) for n in range(1, 5)
        )
        results, events = [pool.submit(write, each) for each in writers], reader.subscribe()
        seen = [next(events) for _ in range(10)]
        first.kill()
        seen += [next(events) for _ in range(80)]
        written = [event for result in results for event in result.result()]
        assert seen == sorted(written, key=lambda event: event.offset) == list(reader.read())
        assert [event.data for event in seen] == list(range(90))
