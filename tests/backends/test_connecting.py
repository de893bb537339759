"""Opening a log on a server: first use, privileges, and what can be wrong with a URL."""

import contextlib
import logging
import multiprocessing
import socket
import sys
import time
import traceback
import uuid
from pathlib import Path
from urllib.parse import quote

import pytest

import eventstore
from eventstore import FormatError, InvalidInputError, StorageError
from eventstore.backends.server.address import parse_address
from eventstore_projections import StateManager
from support.servers import PASSWORD, SERVERS, USER, Mongo, running

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def refusal(location, error_type, password=PASSWORD):
    """The message of an error that comes soon, and that shows the password nowhere."""
    started = time.monotonic()
    with pytest.raises(error_type) as caught:
        eventstore.open(location)
    assert time.monotonic() - started < 20
    assert password not in "".join(traceback.format_exception(caught.value))
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.fixture
def dead_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.fixture
def database(server):
    """The URL of a database that holds nothing."""
    name = f"d{uuid.uuid4().hex}"
    if server.scheme == "mongodb":
        return name, server.url(database=name) + "?authSource=admin"
    with server.connect() as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return name, server.url(database=name)


def test_an_unreachable_server(server, dead_port):
    message = refusal(server.url(port=dead_port), StorageError)
    assert "Cannot connect" in message and "refused" in message


def test_a_wrong_password(server):
    password = "not-" + PASSWORD
    assert "uthentication failed" in refusal(server.url(password=password), StorageError)


def test_a_mongodb_without_a_replica_set():
    with running(Mongo(replica_set=False)) as server:
        assert "--replSet" in refusal(server.url(), StorageError)


@pytest.mark.parametrize("scheme", SERVERS)
@pytest.mark.parametrize(
    "rest",
    [
        "://u:{password}@x@{host}/db",
        "://u:{password}/x@{host}/db",
        "://u:{password}?x@{host}/db",
        "://u:{password}/db",
        "://u:{password}%ff@{host}/db",
        "://u:{password}@{host}x/db",
        "://u:{password}@{host}/db\0",
        "://u:{password}@{host}/db?log=",
        "://u:{password}@{host}/db?log=%00",
        "://u:{password}@{host}/db?retry_timeout=soon",
        "://u:{password}@{host}/db?pool_size=0",
        "://u:{password}@{host}/db?lgo=tenant",
        "://u@{host}/db?password=x&{password}",
        "://{host}?password=x@{password}",
        "x://u:{password}@{host}/db",
    ],
)
def test_a_malformed_url(scheme, rest, dead_port):
    url = scheme + rest.format(password=PASSWORD, host=f"127.0.0.1:{dead_port}")
    refusal(url, InvalidInputError)


def test_a_url_that_went_through_pathlib_makes_no_folder(tmp_path, monkeypatch, dead_port):
    monkeypatch.chdir(tmp_path)
    refusal(Path(f"postgresql://u:{PASSWORD}@127.0.0.1:{dead_port}/db"), InvalidInputError)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "settings",
    [
        "host=127.0.0.1 port={port} user=u password={password}",
        " password = '{password}://' host=127.0.0.1 port={port}",
        "Server=127.0.0.1;Port={port};Password={password}",
        "port={port} dbname=d",
    ],
)
def test_keyword_settings_make_no_folder(tmp_path, monkeypatch, dead_port, settings):
    monkeypatch.chdir(tmp_path)
    location = settings.format(port=dead_port, password=PASSWORD)
    assert "postgresql://" in refusal(location, InvalidInputError)
    with eventstore.open(None) as store, pytest.raises(InvalidInputError, match="keyword"):
        store.backup(location)
    assert not list(tmp_path.iterdir())
    eventstore.open("tenants/user=ana").close()


@pytest.mark.parametrize("scheme", SERVERS)
def test_an_unknown_option_is_named(scheme, dead_port):
    url = f"{scheme}://u@127.0.0.1:{dead_port}/db?pasword={PASSWORD}"
    assert "pasword" in refusal(url, InvalidInputError)


@pytest.mark.parametrize(
    ("url", "for_the_driver", "log"),
    [
        ("postgres://u:p@a:1,[::1]:2/d?sslpassword=p&x=y", "postgres://u@a:1,[::1]:2/d?x=y", None),
        ("postgresql:///d?host=/run/pg&log=a%20b", "postgresql:///d?host=/run/pg", "a b"),
        ("postgresql://%2Frun%2Fpg/d", "postgresql://%2Frun%2Fpg/d", None),
        ("postgresql://h:/d?user=u@x&scram_client_key=p", "postgresql://h:/d?user=u@x", None),
        ("mongodb://h/d?w=1;tlsCertificateKeyFilePassword=p", "mongodb://h/d?w=1", None),
        ("mongodb://h/d?w=1;tls=true;log=a;b+c", "mongodb://h/d?w=1&tls=true", "a;b+c"),
        ("MongoDB+srv://u:p@h?log=t", "mongodb+srv://u@h/", "t"),
    ],
)
def test_the_forms_of_a_url(url, for_the_driver, log):
    address = parse_address(url)
    assert (address.endpoint.url, address.log) == (for_the_driver, log or "default")


@pytest.mark.parametrize(
    ("scheme", "module", "driver", "extra"),
    [
        ("postgresql", "postgres", "psycopg", "postgres"),
        ("mongodb", "mongo", "pymongo", "mongodb"),
    ],
)
def test_a_missing_driver(monkeypatch, dead_port, scheme, module, driver, extra):
    monkeypatch.delitem(sys.modules, f"eventstore.backends.server.{module}", raising=False)
    monkeypatch.setitem(sys.modules, driver, None)
    message = refusal(f"{scheme}://127.0.0.1:{dead_port}/db", eventstore.MissingExtraError)
    assert f"agent-eventstore[{extra}]" in message


def test_the_password_is_in_no_log(server, caplog):
    with caplog.at_level(logging.DEBUG), eventstore.open(location := server.location()) as store:
        store.append("s", "T")
    assert store.location == location.replace(f":{PASSWORD}", "")
    assert "store_opened" in caplog.text and PASSWORD not in caplog.text + repr(store)


def test_many_processes_start_at_once_on_an_empty_database(server, database):
    (name, url), forks = database, multiprocessing.get_context("fork")
    with pytest.raises(eventstore.StoreNotFoundError):
        eventstore.open(url, readonly=True)
    if server.scheme == "mongodb":
        with server.connect() as client:
            assert client[name].list_collection_names() == []
    else:
        with server.connect(name) as connection:
            assert not connection.execute("SELECT 1 FROM pg_stat_user_tables").fetchall()
    barrier = forks.Barrier(6)

    def start():
        barrier.wait()
        eventstore.open(url).append("s", "T")

    children = [forks.Process(target=start) for _ in range(6)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    with eventstore.open(url, readonly=True) as store:
        assert store.verify().events == 6


def test_the_least_privileges(server, database):
    (name, url), password = database, "p@ss/w%rd?:#é"
    eventstore.open(url).close()
    reader, writer = f"r{name}", f"w{name}"
    if server.scheme == "mongodb":
        with server.connect() as client:
            for user, role in ((reader, "read"), (writer, "readWrite")):
                client[name].command("createUser", user, pwd=password, roles=[role])
    else:
        with server.connect(name) as connection:
            connection.execute(
                f"CREATE USER {reader} PASSWORD '{password}';"
                f"CREATE USER {writer} PASSWORD '{password}';"
                f"GRANT SELECT ON eventstore_logs, eventstore_items TO {reader};"
                f"GRANT SELECT, INSERT, UPDATE ON eventstore_logs TO {writer};"
                f"GRANT SELECT, INSERT, UPDATE, DELETE ON eventstore_items TO {writer}"
            )

    def open_as(user):
        url = server.url(database=name, user=user, password=quote(password, safe=""))
        return eventstore.open(url + "?log=new")

    with open_as(writer) as store:
        store.append("s", "T")
        store.erase("s")
    with open_as(reader) as store:
        with pytest.raises(StorageError, match=r"refused.*Check the user's privileges\.$"):
            store.append("s", "T")
        assert store.verify().head == 2


def change_head(server, location, **fields):
    """Give a log's head other fields, or with none delete it."""
    log_id = parse_address(location).log_id
    with server.connect() as connection:
        if server.scheme == "mongodb":
            logs, which = connection.eventstore.eventstore_logs, {"_id": log_id.hex()}
            logs.update_one(which, {"$set": fields}) if fields else logs.delete_one(which)
        elif fields:
            ((column, value),) = fields.items()
            statement = f"UPDATE eventstore_logs SET {column} = %s WHERE id = %s"
            connection.execute(statement, [value, log_id])
        else:
            connection.execute("DELETE FROM eventstore_logs WHERE id = %s", [log_id])


@pytest.mark.parametrize(
    ("fields", "words"), [({"format": 2}, "format 2"), ({"name": "other"}, "Another log")]
)
def test_a_newer_format_or_another_log_is_refused(server, fields, words):
    eventstore.open(location := server.location()).close()
    change_head(server, location, **fields)
    assert words in refusal(location, FormatError)


def test_a_deleted_log_takes_no_more_writes(server):
    with eventstore.open(location := server.location()) as store:
        change_head(server, location)
        with pytest.raises(eventstore.StoreNotFoundError, match="deleted"):
            store.append("s", "T")


def test_tenants_share_their_connections(postgresql):
    name = uuid.uuid4().hex
    with contextlib.ExitStack() as stack, postgresql.connect() as connection:
        for _ in range(30):
            location = f"{postgresql.location()}&application_name={name}"
            stack.enter_context(eventstore.open(location)).append("s", "T")
        count = "SELECT count(*) FROM pg_stat_activity WHERE application_name = %s"
        assert connection.execute(count, [name]).fetchone() == (1,)


def test_the_configuration_connects_by_parts(server, database):
    name = database[0] if server.scheme == "postgresql" else "eventstore"
    parts = {"host": "127.0.0.1", "port": server.port, "user": USER, "password": PASSWORD}
    config = {"backend": server.scheme, "db_config": parts | {"database": name}}
    with StateManager(config) as state:
        state.save_state("k", 1)
    with StateManager(eventstore.open(server.url(database=name))) as state:
        assert state.load_state("k") == 1
        state.store.close()


def test_postgresql_reads_its_variables_as_libpq_does(postgresql, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    eventstore.open(postgresql.location(password="")).close()
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "soon")
    assert "soon" in refusal(postgresql.location(), StorageError)


@pytest.mark.parametrize(
    "option", ["application_name=ana@office", "client_encoding=SQL_ASCII", "client_encoding=LATIN1"]
)
def test_options_that_work_in_psycopg(postgresql, option):
    with eventstore.open(f"{postgresql.location()}-租户&{option}") as store:
        assert store.append("s", "T").offset == store.head == 1
