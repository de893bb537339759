"""Real servers on loopback, in temporary folders, and fixtures that give locations on them."""

import contextlib
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import pytest

SERVERS = ["postgresql", "mongodb"]
BACKENDS = ["lmdb", *SERVERS]
USER, PASSWORD = "tester", "open-sesame-7"

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
_START_SECONDS = 120


class NotInstalled(Exception):
    pass


def _find(program, package):
    debian = Path("/usr/lib", package).glob("*/bin")
    folders = [*debian, _CACHE / "eventstore/servers" / package / "bin", os.environ["PATH"]]
    if found := shutil.which(program, path=os.pathsep.join(map(str, folders))):
        return Path(found).resolve()
    raise NotInstalled(f"needs {program}: install {package}, or run .ci/install-servers")


class Server:
    """Runs inside ``with``, where it can also be killed and started again."""

    scheme: str
    stop_signal: int

    def __init__(self):
        self.account = {}
        self._process = None

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix=f"eventstore-{self.scheme}-"))
        # Bound but not listening, so that nobody else is given the port while the server is down.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.port = self._reservation.getsockname()[1]
        try:
            self._set_up()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self._process is not None:
            self._process.send_signal(self.stop_signal)
            self._process.wait()
        self._reservation.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def url(self, *, port=None, database="eventstore", user=USER, password=PASSWORD):
        return f"{self.scheme}://{user}:{password}@127.0.0.1:{port or self.port}/{database}"

    def location(self, **parts):
        """The URL of a log that does not exist yet."""
        return f"{self.url(**parts)}?log=test-{uuid.uuid4().hex[:12]}"

    def start(self):
        self._spawn()
        self._await(self._is_ready)

    def kill(self):
        """``kill -9`` for the server and each of its processes."""
        pid = self._process.pid
        self._process.send_signal(signal.SIGSTOP)
        with contextlib.suppress(FileNotFoundError):
            for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
                os.kill(int(child), signal.SIGKILL)
        self._process.kill()
        self._process.wait()

    def _spawn(self):
        with open(self.folder / "log", "ab") as log:
            self._process = subprocess.Popen(
                self._command(), stdout=log, stderr=log, cwd=self.folder, **self.account
            )

    def _await(self, is_ready):
        deadline = time.monotonic() + _START_SECONDS
        while not is_ready():
            if self._process.poll() is not None or time.monotonic() > deadline:
                log = (self.folder / "log").read_text()
                raise RuntimeError(f"{self.scheme} did not start:\n{log[-3000:]}")
            time.sleep(0.05)


class Postgres(Server):
    scheme = "postgresql"
    stop_signal = signal.SIGQUIT

    def _set_up(self):
        self._bin = _find("initdb", "postgresql").parent
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self.account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
        (self.folder / "password").write_text(PASSWORD)
        (self.folder / "password").chmod(0o644)
        options = f"-D data -U {USER} --pwfile=password -A scram-sha-256 -E UTF8 --no-locale -N"
        subprocess.run(
            [self._bin / "initdb", *options.split()],
            check=True,
            stdout=subprocess.DEVNULL,
            cwd=self.folder,
            **self.account,
        )
        self.start()
        with self.connect("postgres") as connection:
            connection.execute("CREATE DATABASE eventstore")

    def _command(self):
        options = f"-D data -h 127.0.0.1 -p {self.port} -N 200 -c unix_socket_directories="
        return [self._bin / "postgres", *options.split()]

    def connect(self, database="eventstore"):
        import psycopg

        return psycopg.connect(self.url(database=database), autocommit=True, connect_timeout=10)

    def _is_ready(self):
        import psycopg

        try:
            self.connect("postgres").close()
        except psycopg.OperationalError:
            return False
        return True


class Mongo(Server):
    scheme = "mongodb"
    stop_signal = signal.SIGKILL

    def __init__(self, *, replica_set=True):
        super().__init__()
        self._is_replica_set = replica_set

    def _set_up(self):
        self._mongod = _find("mongod", "mongodb")
        (self.folder / "key").write_text(uuid.uuid4().hex)
        (self.folder / "key").chmod(0o600)
        self._spawn()
        self._await(self._hello)
        with self._client() as client:
            if self._is_replica_set:
                members = [{"_id": 0, "host": f"127.0.0.1:{self.port}"}]
                client.admin.command("replSetInitiate", {"_id": "tests", "members": members})
            self._await(self._is_ready)
            client.admin.command("createUser", USER, pwd=PASSWORD, roles=["root"])
        with self.connect() as client:
            roles = [{"role": "root", "db": "admin"}]
            client.eventstore.command("createUser", USER, pwd=PASSWORD, roles=roles)

    def _command(self):
        options = f"--dbpath . --bind_ip 127.0.0.1 --port {self.port} --nounixsocket --quiet --auth"
        options += " --wiredTigerCacheSizeGB 1 --setParameter diagnosticDataCollectionEnabled=false"
        if self._is_replica_set:
            options += " --replSet tests --keyFile key --oplogSize 512"
        return [self._mongod, *options.split()]

    def _client(self, url=None, **options):
        import pymongo

        url = url or f"mongodb://127.0.0.1:{self.port}"
        return pymongo.MongoClient(url, directConnection=True, **options)

    def connect(self):
        return self._client(self.url(database="admin"))

    def _hello(self):
        import pymongo.errors

        with (
            self._client(serverSelectionTimeoutMS=200) as client,
            contextlib.suppress(pymongo.errors.ConnectionFailure),
        ):
            return client.admin.command("hello")
        return {}

    def _is_ready(self):
        return self._hello().get("isWritablePrimary")


@contextlib.contextmanager
def running(server):
    """``with server``, but one that is not installed skips the test, or in CI fails it."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(server)
        except NotInstalled as missing:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(missing))
        yield server


@pytest.fixture(scope="session")
def postgresql():
    with running(Postgres()) as server:
        yield server


@pytest.fixture(scope="session")
def mongodb():
    with running(Mongo()) as server:
        yield server


@pytest.fixture(params=BACKENDS)
def backend_name(request):
    return request.param


@pytest.fixture
def new_location(request, backend_name, tmp_path):
    """Each call gives another location, where there is no store yet."""
    if backend_name == "lmdb":
        return lambda: str(tmp_path / f"store-{uuid.uuid4().hex[:12]}")
    return request.getfixturevalue(backend_name).location


@pytest.fixture
def location(new_location):
    """A location with no store yet, on each backend in turn."""
    return new_location()
