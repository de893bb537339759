"""An error names its real cause, and its advice is about that. No test asks a real resolver."""

import contextlib
import multiprocessing
import os
import socket
import time
import uuid
from types import SimpleNamespace

import pytest

import eventstore
from eventstore import StorageError
from support.platforms import posix
from support.proxy import Proxy
from support.servers import PASSWORD, SERVERS, USER


@contextlib.contextmanager
def failing(words, error_type=StorageError):
    """With these words, and none about what is in order."""
    with pytest.raises(error_type, match=words) as caught:
        yield
    message = str(caught.value)
    assert PASSWORD not in message and "\n" not in message
    for suspect in ("password", "privileges", "free space"):
        assert suspect in words or suspect not in message


@pytest.fixture
def resolver(monkeypatch):
    """A stand-in for the system's. It knows one name, until it is given an ``error``."""
    real = socket.getaddrinfo

    def look_up(host, *arguments, **options):
        if host != "127.0.0.1" and (look_up.error or host != "one.db.test"):
            raise look_up.error or socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return real("127.0.0.1", *arguments, **options)

    look_up.error = None
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return look_up


DNS_TIMEOUT = socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")


@pytest.mark.parametrize("scheme", SERVERS)
@pytest.mark.parametrize("error", [None, DNS_TIMEOUT], ids=["unknown", "timeout"])
def test_a_name_that_is_not_resolved(resolver, scheme, error):
    resolver.error = error
    quick = "?serverSelectionTimeoutMS=400" if scheme == "mongodb" else ""
    with failing(r"Cannot connect.*other\.test.*DNS is working"):
        eventstore.open(f"{scheme}://u:{PASSWORD}@other.test/db{quick}")


def test_dns_that_fails_while_the_store_is_open(postgresql, resolver):
    with Proxy(postgresql) as proxy:
        location = proxy.route(postgresql.location()).replace("127.0.0.1", "one.db.test")
        with eventstore.open(location + "&retry_timeout=0.1") as store:
            resolver.error = DNS_TIMEOUT
            proxy.cut_all()
            with failing("Gave up.*Temporary failure.*DNS is working"):
                store.append("s", "T")
            resolver.error = None
            assert store.append("s", "T").offset == 1


@pytest.mark.parametrize("kind", ["LifetimeTimeout", "NXDOMAIN"])
@pytest.mark.parametrize("password", [PASSWORD, f"{PASSWORD}+"])
def test_an_srv_record_that_is_not_resolved(monkeypatch, resolver, kind, password):
    import dns.resolver

    def resolve(*_, **__):
        details = {"timeout": 4.0, "errors": []} if kind == "LifetimeTimeout" else {}
        raise getattr(dns.resolver, kind)(**details)

    monkeypatch.setattr(dns.resolver, "resolve", resolve)
    with failing("Cannot connect.*DNS lookup failed.*DNS is working"):
        eventstore.open(f"mongodb+srv://u:{password}@cluster.db.test/db")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_srv_record_that_is_resolved(mongodb, monkeypatch, resolver):
    import dns.name
    import dns.resolver

    class Answer(list):
        rrset = None

    def resolve(_, kind, **__):
        if kind == "TXT":
            return Answer([SimpleNamespace(strings=[b"authSource=admin&replicaSet=tests"])])
        return Answer(
            [SimpleNamespace(target=dns.name.from_text("one.db.test"), port=mongodb.port)]
        )

    monkeypatch.setattr(dns.resolver, "resolve", resolve)
    url = f"mongodb+srv://{USER}:{PASSWORD}@cluster.db.test/srv?tls=false&appName=Cluster0"
    with eventstore.open(url) as store:
        child = multiprocessing.get_context("fork").Process(target=store.append, args=["s", "T"])
        child.start()
        child.join()
        assert store.append("s", "T").offset == 2


def test_a_wrong_password_is_still_called_one(server):
    with failing("Check the user and the password"):
        eventstore.open(server.url(password="wrong"))


def test_a_server_that_is_down(server):
    quick = "&serverSelectionTimeoutMS=400" if server.scheme == "mongodb" else ""
    with Proxy(server) as proxy, failing(r"Cannot connect.*Check the server"):
        proxy.is_down = True
        eventstore.open(proxy.route(server.location()) + quick)


def test_a_statement_timeout(postgresql, stalled_writer):
    location = postgresql.location()
    with (
        eventstore.open(location + "&options=-c%20statement_timeout%3D500") as store,
        stalled_writer(location),
        failing("statement timeout.*Raise statement_timeout"),
    ):
        store.append("s", "T")


def test_a_function_that_outlasts_stall_timeout(postgresql):
    with (
        eventstore.open(postgresql.location() + "&stall_timeout=0.1&retry_timeout=0.01") as store,
        failing(r"outside atomically\(\), or raise stall_timeout"),
    ):
        store.atomically(lambda: (store.append("s", "T"), time.sleep(0.5)))


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("dbname=absent", '"absent" does not exist. Create it'),
        ("sslmode=require", "does not support SSL.*TLS options"),
        ("sslmode=yes", "invalid sslmode.*the URL's options"),
        ("connect_timeout=soon", "connect_timeout.*the URL's options"),
        ("options=-c%20search_path%3Dabsent", "no schema.*search_path, and its privileges"),
        ("options=-c%20default_transaction_read_only%3Don", "default_transaction_read_only is on"),
    ],
)
def test_postgresql_settings(postgresql, option, words):
    with failing(words):
        eventstore.open(f"{postgresql.location()}&{option}")


def test_too_many_connections(postgresql):
    user = f"u{uuid.uuid4().hex}"
    postgresql.ask(f"CREATE USER {user} PASSWORD '{PASSWORD}' CONNECTION LIMIT 0")
    with failing("too many connections.*Lower pool_size"):
        eventstore.open(postgresql.location(user=user))


@pytest.mark.parametrize(
    ("state", "words"),
    [("disk_full", "needs more free space"), ("data_corrupted", r"\(SQLSTATE XX001\)\.$")],
)
def test_what_postgresql_refuses(postgresql, state, words):
    postgresql.ask(f"CREATE DATABASE {(name := f'd{uuid.uuid4().hex}')}")
    with eventstore.open(postgresql.url(database=name)) as store:
        postgresql.ask(
            "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS "
            f"'BEGIN RAISE {state}; END'; "
            "CREATE TRIGGER fail BEFORE INSERT ON eventstore_items EXECUTE FUNCTION fail()",
            database=name,
        )
        with failing(words):
            store.append("s", "T")


@pytest.mark.parametrize(
    ("option", "words"),
    [("replicaSet=other", "the URL's replicaSet="), ("tls=true", "TLS options")],
)
def test_mongodb_settings(mongodb, option, words):
    with failing(words):
        eventstore.open(f"{mongodb.location()}&serverSelectionTimeoutMS=700&{option}")


@pytest.mark.parametrize(
    ("command", "code", "words"),
    [
        ("update", 14031, "needs more free space"),
        ("update", 290, "transactionLifetimeLimitSeconds"),
        ("commitTransaction", 251, "transactionLifetimeLimitSeconds"),
        ("find", 239, "minSnapshotHistoryWindowInSeconds"),
        ("find", 50, "Raise timeoutMS"),
        ("find", 146, r"\(ExceededMemoryLimit\)\.$"),
    ],
)
def test_what_mongodb_refuses(mongodb, command, code, words):
    def fail(mode):
        data = {"failCommands": [command], "errorCode": code}
        admin.admin.command("configureFailPoint", "failCommand", mode=mode, data=data)

    with (
        eventstore.open(mongodb.location() + "&retry_timeout=0.01") as store,
        mongodb.connect() as admin,
    ):
        fail("alwaysOn")
        try:
            with failing(words):
                store.head if command == "find" else store.append("s", "T")
        finally:
            fail("off")


@posix
def test_running_out_of_file_descriptors(postgresql):
    eventstore.open(location := postgresql.location()).close()  # all is imported by now
    import resource

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    os.close(lowest_free := os.dup(0))
    with failing("Too many open files.*ulimit -n"):
        resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free, limits[1]))
        try:
            eventstore.open(location)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_url_with_the_line_break_of_its_file(server):
    with failing("line break", eventstore.InvalidInputError):
        eventstore.open(server.url() + "\n")
