"""Real servers on loopback, in temporary folders, and fixtures that give locations on them."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import pytest

from support.faults.places import KEY

SERVERS = ["postgresql", "mongodb"]
BACKENDS = ["lmdb", "sqlite", *SERVERS]
ALSO_ENCRYPTED = pytest.mark.parametrize("backend_name", [*BACKENDS, "encrypted"])
USER, PASSWORD = "tester", "open-sesame-7"

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
_START_SECONDS = 120


class NotInstalled(Exception):
    pass


def _find(program, package):
    debian = Path("/usr/lib", package).glob("*/bin")
    folders = [*debian, _CACHE / "eventstore/servers" / package / "bin", os.environ["PATH"]]
    folders.append("/usr/sbin")
    if found := shutil.which(program, path=os.pathsep.join(map(str, folders))):
        return Path(found).resolve()
    raise NotInstalled(f"needs {program}: install {package}, or run .ci/install-servers")


def wait_until(condition):
    deadline = time.monotonic() + _START_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def on_any_of(servers, location):
    """A location on the first of these servers, with all of them as its hosts."""
    hosts = [f"127.0.0.1:{server.port}" for server in servers]
    return location.replace(f"@{hosts[0]}/", f"@{','.join(hosts)}/")


class Server:
    """Runs inside ``with``, where it can also be killed and started again."""

    scheme: str
    stop_signal: str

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
            self._process.send_signal(signal.Signals[self.stop_signal])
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
        if self._process.poll() is None:
            self._signal_all(signal.SIGKILL)
            self._process.wait()

    @contextlib.contextmanager
    def frozen(self):
        """Its connections stay open, and the kernel accepts new ones, but nothing is answered."""
        self._signal_all(signal.SIGSTOP)
        try:
            yield
        finally:
            self._signal_all(signal.SIGCONT)

    def _signal_all(self, number):
        pid = self._process.pid
        self._process.send_signal(signal.SIGSTOP)  # so that it starts no other meanwhile
        with contextlib.suppress(FileNotFoundError):
            for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
                os.kill(int(child), number)
        self._process.send_signal(number)

    def _leave_root(self):
        """PostgreSQL and PgBouncer refuse to run as root."""
        if os.geteuid() == 0:
            import pwd

            nobody = pwd.getpwnam("nobody")
            self.account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)

    def _write(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o644)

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
    stop_signal = "SIGQUIT"

    def _set_up(self):
        self._bin = _find("initdb", "postgresql").parent
        self._leave_root()
        self._fill_folder()

    def _fill_folder(self):
        self._write("password", PASSWORD)
        options = f"-D data -U {USER} --pwfile=password -A scram-sha-256 -E UTF8 --no-locale -N"
        self._run("initdb", options)
        self.start()
        self.ask("CREATE DATABASE eventstore", database="postgres")

    def _run(self, program, options):
        command = [self._bin / program, *options.split()]
        subprocess.run(
            command, check=True, stdout=subprocess.DEVNULL, cwd=self.folder, **self.account
        )

    def ask(self, statement, database="eventstore"):
        """The first value that a statement gives, if it gives any."""
        with self.connect(database) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchone()[0] if cursor.description else None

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


class Standby(Postgres):
    """It streams from a primary, asynchronously."""

    def __init__(self, primary):
        super().__init__()
        self._primary = primary

    def _fill_folder(self):
        self._run("pg_basebackup", f"-d {self._primary.url()} -D data -R -N -c fast")
        self.start()

    def _command(self):
        return [*super()._command(), "-c", "wal_retrieve_retry_interval=100ms"]

    def catch_up(self):
        written = self._primary.ask("SELECT pg_current_wal_flush_lsn()")
        wait_until(lambda: self.ask(f"SELECT pg_last_wal_replay_lsn() >= '{written}'"))

    def fall_behind(self):
        """It gets nothing that the primary commits from now on."""
        self.catch_up()
        self.ask("ALTER SYSTEM SET primary_conninfo = ''")
        self.ask("SELECT pg_reload_conf()")
        wait_until(lambda: not self.ask("SELECT count(*) FROM pg_stat_wal_receiver"))

    def promote(self):
        assert self.ask("SELECT pg_promote()")


class PgBouncer(Postgres):
    stop_signal = "SIGKILL"

    def __init__(self, server, mode="transaction", pool_size=2):
        super().__init__()
        self._server = server
        self._pool = f"pool_mode = {mode}\ndefault_pool_size = {pool_size}"

    def _set_up(self):
        self._pgbouncer = _find("pgbouncer", "pgbouncer")
        self._leave_root()
        self._write("users", f'"{USER}" "{PASSWORD}"\n')
        self._configure()
        self.start()

    def _configure(self):
        self._write(
            "pgbouncer.ini",
            f"[databases]\n* = host=127.0.0.1 port={self._server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = users\nadmin_users = {USER}\n{self._pool}\n",
        )

    def _command(self):
        return [self._pgbouncer, "pgbouncer.ini"]

    def point_at(self, server):
        """Its clients keep their connections, and are not told."""
        self._server = server
        self._configure()
        self.ask("RELOAD", database="pgbouncer")


class Mongo(Server):
    scheme = "mongodb"
    stop_signal = "SIGKILL"

    def __init__(self, *, replica_set=True):
        super().__init__()
        self._is_replica_set = replica_set

    def _set_up(self):
        self._start_alone(uuid.uuid4().hex)
        with self._client() as client:
            if self._is_replica_set:
                members = [{"_id": 0, "host": f"127.0.0.1:{self.port}"}]
                client.admin.command("replSetInitiate", {"_id": "tests", "members": members})
            self._await(self._is_ready)
            client.admin.command("createUser", USER, pwd=PASSWORD, roles=["root"])
        with self.connect() as client:
            roles = [{"role": "root", "db": "admin"}]
            client.eventstore.command("createUser", USER, pwd=PASSWORD, roles=roles)

    def _start_alone(self, key):
        self._mongod = _find("mongod", "mongodb")
        (self.folder / "key").write_text(key)
        (self.folder / "key").chmod(0o600)
        self._spawn()
        self._await(self._hello)

    def step_up(self):
        """Have this member elected."""
        import pymongo.errors

        def is_elected():
            with contextlib.suppress(pymongo.errors.PyMongoError):
                client.admin.command("replSetStepUp")
            return self.is_primary()

        with self.connect() as client:
            wait_until(is_elected)

    def _command(self):
        options = f"--dbpath . --bind_ip 127.0.0.1 --port {self.port} --nounixsocket --quiet --auth"
        options += " --wiredTigerCacheSizeGB 1 --setParameter diagnosticDataCollectionEnabled=false"
        options += " --setParameter enableTestCommands=true"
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

    def is_primary(self):
        return self._hello().get("isWritablePrimary", False)

    _is_ready = is_primary


class Secondary(Mongo):
    """One more member of a primary's replica set, with a vote."""

    def __init__(self, primary):
        super().__init__()
        self._primary = primary

    def _set_up(self):
        self._start_alone((self._primary.folder / "key").read_text())
        with self._primary.connect() as client:
            config = client.admin.command("replSetGetConfig")["config"]
            members = config["members"]
            members.append({"_id": len(members), "host": f"127.0.0.1:{self.port}"})
            config["settings"]["heartbeatIntervalMillis"] = 200
            config["version"] += 1
            client.admin.command("replSetReconfig", config)

            def has_vote():
                found = client.admin.command("replSetGetConfig", commitmentStatus=True)
                status = client.admin.command("replSetGetStatus")
                has_all = status["votingMembersCount"] == len(members)
                return has_all and found["commitmentStatus"] and self._hello().get("secondary")

            self._await(has_vote)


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
    if backend_name == "encrypted":
        request.getfixturevalue("monkeypatch").setenv("EVENTSTORE_KEY", KEY)
    if backend_name in ("sqlite", "encrypted"):
        return lambda: f"sqlite:///{tmp_path}/store-{uuid.uuid4().hex[:12]}.db"
    return request.getfixturevalue(backend_name).location


@pytest.fixture
def location(new_location):
    """A location with no store yet, on each backend in turn."""
    return new_location()
