import codecs
import subprocess
import sys
import time

import pytest

from eventstore import StorageError
from eventstore_projections import ConfigError, FileContentError, Keys, StateError, StateManager
from eventstore_projections._manager.config import read_config
from eventstore_projections._upkeep.checkpoints import checkpoint_if_due
from support.platforms import posix

YAML = """\
state:
  data_dir: "{}"

  checkpoint_interval: "60"
  retention_policy:
    max_age_days: none
  persistence:
    async_writes: "yes"
"""


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: codecs.BOM_UTF8 + text.strip().encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace('"yes"', "yes").encode("utf-16-be"),
    ],
)
def test_yaml_reads_the_same_however_it_was_saved(tmp_path, save):
    folder, file = tmp_path / "données 状態", tmp_path / "my config.yaml"
    file.write_bytes(save(YAML.format(folder.as_posix())))
    with StateManager.from_file(file) as state:
        expected = {"data_dir": folder.as_posix(), "persistence": {"async_writes": True}}
        assert state._config == read_config(expected)
        assert state.store.location == str(folder)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: the file is empty"),
        ("a: 1\n<<<<<<< HEAD\n", "line 2: has a merge-conflict marker"),
        ("backend: lmdb\nbackend: json\n", "line 2: duplicate key 'backend'"),
        ("password: *sesame", r"line 1: is not YAML \(found undefined alias\)"),
        ("a: 1\n b: 2\n", "line 2: is not YAML"),
        ("a: !!python/object/apply:os.getcwd []", "line 1: is not YAML"),
    ],
)
def test_broken_yaml_names_the_file_and_line(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(FileContentError, match=f"c.yaml, {message}"):
        StateManager.from_file(tmp_path / "c.yaml")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"backend": "redis"}, "backend is wrong .*lmdb, json"),
        ({"backend": "postgresql"}, "needs db_config"),
        ({"db_config": {"host": "localhost"}}, "needs backend"),
        ({"backend": "mongodb", "db_config": {"url": "mongodb://", "user": "u"}}, "not both"),
        ({"backend": "mongodb", "db_config": {"password": 123}}, "in quotes"),
        ({"checkpoint_interval": -1}, "checkpoint_interval"),
        ({"checkpoint_interval": True}, "checkpoint_interval"),
        ({"max_checkpoints": "many"}, "max_checkpoints"),
        ({"persistence": {"batch_size": 0}}, "persistence.batch_size"),
        ({"persistence": 5}, "persistence must be a mapping"),
    ],
)
def test_a_wrong_value_is_an_error_and_makes_no_store(path, config, message):
    with pytest.raises(ConfigError, match=message):
        StateManager(config | {"data_dir": path})
    assert not path.exists()


def test_the_backend_json_refuses_a_url_before_it_opens_it(tmp_path):
    with pytest.raises(ConfigError, match="json needs a folder"):
        StateManager({"backend": "json", "data_dir": f"sqlite:///{tmp_path}/state.db"})
    assert not [*tmp_path.iterdir()]


def test_an_unknown_key_is_a_warning_at_the_caller(store):
    with pytest.warns(UserWarning, match="unknown key 'persistence.batch'") as caught:
        StateManager({"state": {"persistence": {"batch": 1}}}, store=store).close()
    assert caught[0].filename == __file__


def test_db_config_becomes_a_url():
    database = {"host": "::1", "port": "5433", "user": "a@b", "password": "007/x", "database": "d"}
    config = read_config({"backend": "postgresql", "db_config": database})
    assert config.location == "postgresql://a%40b:007%2Fx@[::1]:5433/d"
    assert "007" not in repr(config)


def test_automatic_checkpoints_follow_changes_once_an_interval(store, advance):
    by_hand = store.checkpoint()
    for changes, taken in [(0, 0), (1, 1), (0, 1), (1, 2), (1, 2)]:
        advance(60)
        for _ in range(changes):
            Keys(store).save("k", 1)
        checkpoint_if_due(store, 60, keep=2)
        assert len(store.checkpoints()) == 1 + taken
    before = store.checkpoints()
    Keys(store).save("k", 2)
    checkpoint_if_due(store, 60, keep=2)  # as another process would
    assert store.checkpoints() == before
    assert before[0].id == by_hand


def test_the_timers_checkpoint_and_flush(store):
    config = {"checkpoint_interval": 0.02, "persistence": {"async_writes": True}}
    with StateManager(config, store=store) as state:
        state.save_state("k", 1)
        eventually(store.checkpoints)
        assert state.load_state("k", at=store.checkpoints()[0].id) == 1
    config = {"persistence": {"async_writes": True, "flush_interval": 0.02}}
    with StateManager(config, store=store) as state:
        state.save_state("k", 2)
        eventually(lambda: Keys(store).load("k") == 2)


@pytest.fixture
def buffered(store):
    persistence = {"async_writes": True, "batch_size": 4, "flush_interval": 3600}
    with StateManager({"persistence": persistence}, store=store) as state:
        yield state


def test_buffered_writes_are_read_by_their_writer_until_the_batch_fills(buffered, store):
    value = [1]
    buffered.save_state("k", value)
    value.append(2)
    episode = buffered.record_episode("e")
    assert buffered.load_state("k") == [1]
    buffered.delete_state("k")
    assert buffered.load_state("k") is None
    recent = buffered.get_recent_episodes()
    assert ([e["episode_id"] for e in recent], store.head) == ([episode], 0)
    buffered.save_state("k", 2)
    assert (buffered.get_recent_episodes(), store.head) == (recent, 4)


def test_a_failed_flush_keeps_its_batch_and_raises_at_the_next_call(buffered, store, monkeypatch):
    def full(work):
        raise StorageError("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr(store._log.backend, "write", full)
        for n in range(4):
            buffered.save_state(f"k{n}", n)
        with pytest.raises(StateError, match=r"4 buffered writes.*disk is full"):
            buffered.load_state("k0")
        with pytest.raises(StateError):
            buffered.save_state("refused", 1)
    buffered.flush()
    assert Keys(store).as_dict() == {f"k{n}": n for n in range(4)}


@posix
def test_a_program_that_never_closes_exits_and_loses_nothing(store):
    code = """if 1:
        import gc, multiprocessing, sys
        from eventstore_projections import StateManager
        def save(key):
            config = {"data_dir": sys.argv[1], "persistence": {"async_writes": True}}
            StateManager(config).save_state(key, 1)
            gc.collect()
        save("parent")
        child = multiprocessing.get_context("fork").Process(target=save, args=["child"])
        child.start()
        child.join()
    """
    subprocess.run([sys.executable, "-c", code, store.location], check=True, timeout=60)
    assert (Keys(store).as_dict(), store.head) == ({"child": 1, "parent": 1}, 2)


def test_a_transaction_writes_through_the_buffer(buffered, store):
    def fail():
        buffered.save_state("rolled back", buffered.load_state("kept"))
        buffered.history("kept")
        raise RuntimeError

    buffered.save_state("kept", 1)
    with pytest.raises(StateError, match=r"state\.atomically"):
        store.atomically(fail)
    with pytest.raises(RuntimeError):
        buffered.atomically(fail)
    buffered.atomically(lambda: buffered.save_state("on disk", 1))
    assert Keys(store).as_dict() == {"kept": 1, "on disk": 1}
    assert buffered.load_state("rolled back") is None


def test_without_a_location_the_environment_names_the_store(store, tmp_path, monkeypatch):
    monkeypatch.setenv("EVENTSTORE_URL", store.location)
    with StateManager() as inherited, StateManager({"data_dir": tmp_path / "own"}) as own:
        assert inherited.store.location == store.location != own.store.location


@pytest.mark.parametrize(
    "written", ["${STATE_DIR}/x", "$STATE_DIR/x", "%STATE_DIR%/x", "${UNSET_DIR:-there}/x"]
)
def test_a_variable_in_data_dir_is_filled_in(tmp_path, monkeypatch, written):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STATE_DIR", "there")
    (tmp_path / "config.yaml").write_text(f"data_dir: '{written}'")
    StateManager.from_file("config.yaml").close()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["config.yaml", "there"]
    assert (tmp_path / "there" / "x" / "eventstore.json").exists()


@pytest.mark.parametrize("written", ["${UNSET_DIR}/x", "$UNSET_DIR/x", "${EMPTY}/x", "${A B}/x"])
def test_a_variable_that_is_not_set_makes_no_folder(tmp_path, monkeypatch, written):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EMPTY", "")
    with pytest.raises(ConfigError, match=r"data_dir .* variable"):
        StateManager({"data_dir": written})
    assert not list(tmp_path.iterdir())


def test_a_store_in_a_folder_named_after_a_variable_still_opens(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STATE_DIR", "there")
    with StateManager({"data_dir": "$${STATE_DIR}/x"}) as state:
        state.save_state("k", 1)
    with pytest.warns(UserWarning, match="read as written"):
        state = StateManager({"data_dir": "${STATE_DIR}/x"})
    with state:
        assert state.load_state("k") == 1


def test_variables_serve_every_setting_but_part_of_a_password(monkeypatch):
    monkeypatch.setenv("PORT", "6543")
    monkeypatch.setenv("SECRET", "sesame")

    def url(password):
        database = {"host": "db-${PORT}", "port": "${PORT}", "user": "u", "password": password}
        return read_config({"backend": "postgresql", "db_config": database}).location

    assert url("${SECRET}") == "postgresql://u:sesame@db-6543:6543/eventstore"
    assert "u:a%24%7BSECRET%7D@" in url("a${SECRET}")
