"""What people type, and the files that they bring, give a result or our error."""

import json
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec.msgpack import Ext, encode

from eventstore.backends import open_backend
from eventstore.backends.server.address import parse_address
from eventstore.toolkit import to_jsonable
from eventstore_projections import (
    Episodes,
    Keys,
    Ledger,
    Sessions,
    StateManager,
    import_json,
    import_json_folder,
)
from eventstore_projections._upkeep.checkpoints import list_checkpoints
from eventstore_projections.threads import Threads, import_sqlite
from eventstore_tools._detect import detect
from eventstore_tools._points import parse_duration, parse_point
from guarantees.inputs import (
    altered,
    json_files,
    json_values,
    numbers,
    packable,
    packed,
    result_or_our_error,
    spliced,
    texts,
    times,
    try_and_undo,
)


def words(text):
    return st.sampled_from(text.split("|"))


def near(originals, insertions):
    return originals | originals.flatmap(lambda text: spliced(text, insertions | texts))


def saved(contents):
    encodings = st.sampled_from(["utf-8", "utf-8", "utf-8", "utf-8-sig", "utf-16", "utf-32-be"])
    return st.builds(str.encode, contents, encodings, st.just("surrogatepass"))


points = near(times | words("12|-1|now|10m ago|1.5 days ago|2026-W01-1|90"), words("9999999|.|e"))


@given(points)
def test_points(store, text):
    with result_or_our_error():
        point = parse_point(text)
        assert store.offset_at(point) == 0
        store.time_at(point)
        Keys(store).load("key", at=point)


@given(points.map(lambda text: text.removesuffix("ago")))
def test_durations(text):
    duration = parse_duration(text)
    assert duration is None or timedelta(0) <= duration < timedelta(seconds=1e10)


@given(
    near(
        words("postgresql://me:{}@[::1]:5,b/db?log=a&pool_size=2|mongodb://a/?password={}&x=%41"),
        words("@|:|/|?|&|=|%|%ff|%00|[|]|,|stall_timeout=|9999999"),
    )
)
def test_urls(url):
    """They are only taken apart. Nothing here connects."""
    with result_or_our_error():
        address = parse_address(url.replace("{}", "secret"))
        assert len(address.log_id) == 8
        assert address.endpoint.pool_size >= 1


CONFIG = """\
state:
  backend: {}
  data_dir: {}
  db_config: {{host: {}, port: {}, user: {}, password: {}}}
  checkpoint_interval: {}
  retention_policy: {{max_episodes: {}, max_age_days: {}}}
  memory_limits: {{max_memory_mb: {}}}
  persistence:
    async_writes: {}
"""
SETTINGS = ["postgresql", "data", "h", 1, "me", "secret", 60, 10, 1.5, 64, "no"]
yaml_words = words(
    '&a |*a|&a [*a]|<<: |{<<: 1}|? |- |[|{|~|=|"\\ud800"|"\\Uffffffff"|.nan|.inf|1e-320|0x_|0o9|'
    "2026-13-01|0001-01-01 00:00:00+99|!!set [a]|!!map a|!!omap [a]|!!binary é|!!int ''|!!bool x|"
    f"!!float ''|!!timestamp x|!!python/name:id ''|---\n|%YAML 9.9\n|0x{'f' * 4000}|1{':1' * 200}.0"
)


@st.composite
def configs(draw):
    settings = SETTINGS.copy()
    settings[draw(st.integers(0, len(settings) - 1))] = draw(yaml_words | numbers | texts)
    return draw(near(st.just(CONFIG.format(*settings)), yaml_words))


@pytest.mark.filterwarnings("ignore")
@given(saved(configs()))
def test_yaml_configuration(tmp_path, monkeypatch, content):
    def open_our_folder_instead(_, **options):
        return open_backend(tmp_path / "store", **options)

    monkeypatch.setattr("eventstore._store.open_backend", open_our_folder_instead)
    (file := tmp_path / "config.yaml").write_bytes(content)
    with result_or_our_error():
        StateManager.from_file(file).close()


@pytest.fixture
def ledger(store, tmp_path):
    Keys(store).save("features", {"a": [1, (2,)], 3: {4}}, "agent")
    for id in ("one", "two"):
        Sessions(store).start("Task", id=id).end()
    ledger = Ledger(store, tmp_path)
    ledger.update()
    ledger.originals = {file: file.read_bytes() for file in tmp_path.glob("[PS]*.*")}
    return ledger


def use_ledger(store, ledger, file, content):
    for each, original in (ledger.originals | {file: content}).items():
        each.write_bytes(original)
    sessions = Sessions(store)
    try_and_undo(store, ledger.check, ledger.update, ledger.check, ledger.text, sessions.summary)


ledger_words = words("\n|\r|: | [|] -> |\\|\\ud800|\\u0000|\u2028|<<<<<<< |Session |\ufeff|+01:00")
ledger_lines = st.builds("[{}] Session {}: {} [x] -> ok\n".format, times, texts, texts)


@given(st.data())
def test_progress_files(store, ledger, tmp_path, data):
    file = tmp_path / "PROGRESS.md"
    ours = st.just(ledger.originals[file].decode())
    content = data.draw(saved(st.lists(near(ours | ledger_lines, ledger_words)).map("".join)))
    use_ledger(store, ledger, file, content + data.draw(st.binary(max_size=1)))


@given(saved(st.lists(near(ledger_lines, ledger_words), max_size=3).map("".join)))
def test_imported_ledger_lines(store, tmp_path, content):
    (file := tmp_path / "old.md").write_bytes(content)
    ledger, sessions = Ledger(store, tmp_path), Sessions(store)
    steps = ledger.text, ledger.check, sessions.list, sessions.summary
    try_and_undo(store, lambda: ledger.import_file(file), *steps)


@given(st.data())
def test_state_files(store, ledger, tmp_path, data):
    file = tmp_path / "STATE.json"
    use_ledger(store, ledger, file, data.draw(json_files(json.loads(ledger.originals[file]))))


@given(json_files({"phase": "build", "done": [1, {"a": None}]}))
def test_imported_json(store, tmp_path, content):
    (file := tmp_path / "file").write_bytes(content)
    try_and_undo(store, lambda: detect(file), lambda: import_json(store, file), Keys(store).as_dict)


JSON_FOLDER = {
    "state.json": {"agent:phase": "build", "plain": 1},
    "episodes.json": [{"episode_id": "e", "timestamp": "2026-01-01", "data": {}}, {"a": 1}],
    "checkpoints/a.json": {"checkpoint_id": "a", "timestamp": "", "memory_store": {"a:b": 1}},
    "checkpoints/b.json": {"timestamp": "2026-01-02", "episode_count": 1, "memory_store": {}},
}


@given(st.sampled_from(list(JSON_FOLDER)), st.data())
def test_imported_folders(store, tmp_path, name, data):
    (tmp_path / "checkpoints").mkdir(exist_ok=True)
    for each, content in JSON_FOLDER.items():
        (tmp_path / each).write_text(json.dumps(content))
    (tmp_path / name).write_bytes(data.draw(json_files(JSON_FOLDER[name])))
    try_and_undo(
        store,
        lambda: import_json_folder(store, tmp_path),
        lambda: list_checkpoints(store),
        Episodes(store, max_age=1).recent,
    )


CHECKPOINT = {
    "v": 4,
    "ts": "2026-01-02T03:04:05+00:00",
    "id": "2",
    "channel_values": {"messages": [Ext(5, encode(["module", "Message", {"content": "hi"}]))]},
    "channel_versions": {"messages": "1", "delta": 1},
    "versions_seen": {"node": {"messages": "1"}},
    "updated_channels": ["messages"],
}
METADATA = {"step": 1, "source": "loop", "parents": {}, "counters_since_delta_snapshot": {"d": [1]}}
TABLES = {
    "checkpoints": {
        "thread_id": "t",
        "checkpoint_ns": "",
        "checkpoint_id": "2",
        "parent_checkpoint_id": "1",
        "type": "msgpack",
        "checkpoint": encode(CHECKPOINT),
        "metadata": json.dumps(METADATA),
    },
    "writes": {
        "thread_id": "t",
        "checkpoint_ns": "",
        "checkpoint_id": "2",
        "task_id": "task",
        "idx": 0,
        "channel": "messages",
        "type": "msgpack",
        "value": encode("hi"),
    },
}


def write_sqlite(file, table="checkpoints", **changes):
    """A checkpoint, its parent and a write."""
    file.unlink(missing_ok=True)
    parent = TABLES["checkpoints"] | {"checkpoint_id": "1", "parent_checkpoint_id": None}
    with closing(sqlite3.connect(file)) as database, database:
        database.executescript("PRAGMA synchronous = OFF; PRAGMA page_size = 512")
        for name, row in TABLES.items():
            database.execute(f"CREATE TABLE {name} ({', '.join(row)})")
            rows = [row | changes if name == table else row, *[parent] * (name == "checkpoints")]
            database.executemany(f"INSERT INTO {name} VALUES (:{', :'.join(row)})", rows)
    return file


def import_and_read(store, file):
    threads = Threads(store)
    try_and_undo(
        store,
        lambda: list(map(str, import_sqlite(store, file).problems)),
        threads.list,
        lambda: threads.history("t"),
        lambda: json.dumps(to_jsonable(threads.state("t").values)),
        lambda: threads.changes("t", "messages"),
        lambda: threads.diff("t", "1"),
        lambda: threads.usage("t"),
        lambda: threads.prune(keep_last=1),
    )


def test_the_sqlite_file_that_others_are_made_from_is_sound(store, tmp_path):
    report = import_sqlite(store, write_sqlite(tmp_path / "file.db"))
    assert (report.checkpoints, report.writes, report.problems) == (2, 1, [])
    assert Threads(store).state("t").values["messages"] == [{"content": "hi"}]


@given(st.sampled_from([(table, name) for table in TABLES for name in TABLES[table]]), st.data())
def test_sqlite_cells(store, tmp_path, place, data):
    cells = st.none() | st.integers(-1, 2) | st.floats() | words("|1|2|json|null|bytes") | packed
    file = write_sqlite(tmp_path / "file.db", place[0], **{place[1]: data.draw(cells)})
    import_and_read(store, file)


@example(CHECKPOINT, {"counters_since_delta_snapshot": [{}]}, True)
@given(altered(CHECKPOINT, packable), altered(METADATA, json_values()), st.booleans())
def test_sqlite_checkpoints(store, tmp_path, checkpoint, metadata, is_metadata):
    row = {"metadata": json.dumps(metadata)} if is_metadata else {"checkpoint": encode(checkpoint)}
    import_and_read(store, write_sqlite(tmp_path / "file.db", **row))


@given(st.lists(st.tuples(st.integers(0, 2047), st.integers(0, 255)), min_size=1, max_size=6))
def test_damaged_sqlite_files(store, tmp_path, damage):
    content = bytearray((file := write_sqlite(tmp_path / "file.db")).read_bytes())
    used = [position for position, byte in enumerate(content) if byte]
    for position, byte in damage:
        content[used[position % len(used)]] = byte
    file.write_bytes(content)
    import_and_read(store, file)


constructors = altered({"lc": 1, "type": "constructor", "kwargs": {}, "args": [1]}, json_values())


@given(
    st.tuples(st.just("msgpack"), packed | packed.flatmap(spliced))
    | st.tuples(st.just("json"), constructors.map(json.dumps))
)
def test_serialized_values_shown_as_plain_data(store, tmp_path, typed):
    file = write_sqlite(tmp_path / "file.db", "writes", type=typed[0], value=typed[1])

    def show():
        if not import_sqlite(store, file).problems:
            (write,) = Threads(store).state("t").pending_writes
            json.dumps(to_jsonable(write))

    try_and_undo(store, show)
