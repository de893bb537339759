import codecs
import json

import pytest

import eventstore
from eventstore_projections import (
    FileContentError,
    JsonImport,
    Keys,
    Ledger,
    Retention,
    StateError,
    StateManager,
    import_json,
    import_json_folder,
)
from support.cli import run

STATE = {"user:ana:prefs": {"theme": "dark"}, "default:build:42": "green", "default:n": 2}
EPISODES = [
    {"episode_id": "episode-1", "timestamp": "2025-01-01T10:00:00", "data": {"n": 1}},
    {"episode_id": "episode-1", "timestamp": "2025-01-01T10:00:01", "data": {"n": 2}},
]
CHECKPOINT = {
    "checkpoint_id": "checkpoint-1735725600",
    "timestamp": "2025-01-01T10:00:00",
    "memory_store": {"default:n": 1, "default:gone": True},
    "episode_count": 1,
}


@pytest.fixture
def old_folder(tmp_path):
    folder = tmp_path / "old"
    (folder / "checkpoints").mkdir(parents=True)
    (folder / "state.json").write_text(json.dumps(STATE))
    (folder / "episodes.json").write_text(json.dumps(EPISODES))
    (folder / "checkpoints" / "checkpoint-1735725600.json").write_text(json.dumps(CHECKPOINT))
    return folder


def test_importing_again_records_just_what_changed(store, tmp_path):
    file, keys = tmp_path / "STATE.json", Keys(store)
    keys.save("the program's", 1, "agent")
    file.write_text('{"same": [1], "changed": 1, "removed": null}')
    assert import_json(store, file) == JsonImport(saved=3)
    file.write_text('{"same": [1], "changed": true}')
    assert import_json(store, file) == JsonImport(saved=1, deleted=1)
    assert import_json(store, file) == JsonImport()
    assert keys.as_dict("agent") == {"same": [1], "changed": True, "the program's": 1}


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: f"\n\n{text}\n\n".encode("utf-16-le"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(store, tmp_path, save):
    state = {"café": "状態", "big": 2**70}
    (tmp_path / "my state.json").write_bytes(save(json.dumps(state, indent=1, ensure_ascii=False)))
    import_json(store, tmp_path / "my state.json", "n")
    assert Keys(store).as_dict("n") == state


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b" \n", ", line 1: the file is empty"),
        (b'{\n<<<<<<< HEAD\n"a": 1\n=======\n', ", line 2: has a merge-conflict marker"),
        (b'{\n"a": [1,\n\n]}', ", line 2: has a trailing comma"),
        (b'{"a": 1}\n{"a": 2}', ", line 2: has trailing data"),
        (b'{"a": {"a": "{"},\n"b": {"c": 1,\n"\\u0063": 2}}', ", line 3: duplicate key 'c'"),
        (b'{\n"a": "caf\xe9"}', ", line 2: is not UTF-8"),
        (b'{"a": 1,\n"b": "cut', ", line 2: is not JSON"),
        (b"1", ": the file must hold a JSON object or a list"),
        (b'{"ok": 1, "a": ' + b"[" * 200 + b"]" * 200 + b"}", ": nests too deeply"),
        (b"[" * 100_000, ": nests too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_gives_its_line_and_changes_nothing(store, tmp_path, content, message):
    (tmp_path / "s.json").write_bytes(content)
    with pytest.raises(FileContentError, match=f"s.json{message}"):
        import_json(store, tmp_path / "s.json")
    assert store.head == 0


def test_the_older_layout_comes_with_its_episodes_and_checkpoints(state, old_folder):
    import_json_folder(state.store, old_folder)
    assert import_json_folder(state.store, old_folder) == JsonImport()
    assert state.get_recent_episodes() == EPISODES
    (listed,) = state.list_checkpoints()
    assert all(listed[name] == CHECKPOINT[name] for name in listed.keys() - {"offset"})
    assert Keys(state.store).as_dict() == {"build:42": "green", "n": 2}
    state.restore("checkpoint-1735725600")
    assert Keys(state.store).as_dict() == {"gone": True, "n": 1}


def test_one_broken_file_keeps_the_whole_folder_out(store, old_folder):
    (old_folder / "checkpoints" / "z.json").write_text("{}")
    with pytest.raises(FileContentError, match=r"z\.json: memory_store must"):
        import_json_folder(store, old_folder)
    assert store.head == 0


@pytest.mark.parametrize(
    "retire",
    [
        lambda state: state.save_state("prefs", "new", "user:ana"),
        lambda state: state.delete_state("prefs", "user:ana"),
        lambda state: state.clear_namespace("user:ana"),
        lambda state: state.erase_namespace("user:ana"),
    ],
)
def test_a_joined_key_answers_to_either_cut_until_it_is_retired(state, old_folder, retire):
    import_json_folder(state.store, old_folder)
    prefs, imported = STATE["user:ana:prefs"], state.store.head
    assert state.load_state("ana:prefs", None, "user") == prefs
    assert state.load_state("prefs", None, "user:ana") == prefs
    assert Keys(state.store).as_dict("user:ana") == {"prefs": prefs}
    assert state.get_statistics()["total_keys"] == 3
    retire(state)
    assert state.load_state("ana:prefs", None, "user") is None
    assert state.load_state("prefs", None, "user:ana") in (None, "new")
    was_erased = not state.history("prefs", "user:ana")
    state.restore(imported)
    assert state.load_state("prefs", None, "user:ana") == (None if was_erased else prefs)


def test_the_json_backend_moves_in_once_and_keeps_the_files_current(old_folder):
    config = {"backend": "json", "data_dir": old_folder}
    with StateManager(config) as state:
        state.save_state("prefs", {"theme": "light"}, "user:ana")
        with pytest.raises(StateError, match=r"same name in state\.json"):
            state.save_state("ana:prefs", 1, "user")
        state.delete_state("n")
        state.flush()
        expected = {"user:ana:prefs": {"theme": "light"}, "default:build:42": "green"}
        assert json.loads((old_folder / "state.json").read_text()) == expected
        state.record_episode("new")
    assert json.loads((old_folder / "episodes.json").read_text())[:-1] == EPISODES
    (old_folder / "state.json").write_text('{"default:by hand": 1}')
    with pytest.warns(UserWarning, match="changed by hand"), StateManager(config) as state:
        assert state.get_statistics()["total_episodes"] == 3
    assert json.loads((old_folder / "state.json").read_text()) == expected
    assert [f.read_text() for f in old_folder.glob("*.edited-*")] == ['{"default:by hand": 1}']


def test_real_state_files_come_back_equal(store, real_data):
    files = sorted((real_data / "state").glob("*.json"))
    assert files
    for file in files:
        import_json(store, file)
        assert Keys(store).as_dict("agent") == json.loads(file.read_bytes())


def test_an_unchanged_source_leaves_newer_state_alone(state, old_folder):
    file = old_folder / "plain.json"
    file.write_text('{"n": 2, "gone": 1}')
    for _ in range(2):
        import_json_folder(state.store, old_folder)
        import_json(state.store, file)
        if state.load_state("n") == 2:
            state.save_state("n", 99)
            state.save_state("n", 99, "agent")
            state.delete_state("gone", "agent")
            state.delete_state("prefs", "user:ana")
    found = {(change.namespace, change.key): change.value for change in Keys(state.store).current()}
    assert found == {("agent", "n"): 99, ("default", "n"): 99, ("default", "build:42"): "green"}


def test_our_own_stale_state_file_brings_nothing_back(state, tmp_path):
    state.save_state("secret", 1, "agent")
    Ledger(state.store, tmp_path).update()
    state.erase_state("secret", "agent")
    assert import_json(state.store, tmp_path / "STATE.json") == JsonImport()
    assert Keys(state.store).as_dict("agent") == {}


def test_a_joined_key_is_erased_after_it_was_archived(state, old_folder, tmp_path):
    import_json_folder(state.store, old_folder)
    imported = state.store.head
    state.save_state("prefs", "new", "user:ana")
    Retention().archive(state.store, tmp_path / "archive")
    state.erase_namespace("user:ana")
    assert state.store.streams("$key/user") == []
    with eventstore.open(tmp_path / "archive") as archive:
        Keys(archive).erase("n")  # which leaves it fit to restore from
        state.restore(imported, source=archive)
    assert state.store.streams("$key/user") == []


def test_a_source_in_a_users_metadata_is_not_taken_for_an_import(store, tmp_path):
    Keys(store).save("mine", 1, "agent", meta={"source": "web"})
    (file := tmp_path / "persist.json").write_text('{"theirs": 2}')
    import_json(store, file)
    assert Keys(store).as_dict("agent") == {"mine": 1, "theirs": 2}


def test_a_list_is_one_key_beside_those_of_other_files(store, path, tmp_path):
    files = {"state.json": '{"phase": 1}', "todo.list.json": '["a"]', "done": "[]"}
    for _ in range(2):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
            assert "deleted 0" in run(path, "import", tmp_path / name).stdout
    (tmp_path / "done").write_text('[{"b": 1}]')
    assert import_json(store, tmp_path / "done") == JsonImport(saved=1)
    assert Keys(store).as_dict("agent") == {"phase": 1, "todo.list": ["a"], "done": [{"b": 1}]}
    assert store.head == 4


def test_keys_that_another_file_brought_are_not_deleted_without_a_word(path, tmp_path):
    (tmp_path / "one.json").write_text('{"a": 1, "b": 1}')
    (tmp_path / "two.json").write_text('{"b": 2}')
    assert run(path, "import", tmp_path / "one.json").stderr == ""
    said = run(path, "import", tmp_path / "two.json").stderr
    assert "two.json took the place of one.json" in said and "deleted: a." in said


def test_what_else_a_folder_holds_is_named(path, old_folder):
    for name in ("notes.json", "checkpoints/old.json.bak", ".DS_Store"):
        (old_folder / name).write_text("{}")
    (old_folder / "checkpoints/c.json").write_text('{"memory_store": {}, "goals": [1]}')
    assert run(path, "import", old_folder).stderr.splitlines() == [
        "Left out: checkpoints/old.json.bak",
        "Left out: notes.json",
        "Left out: the field 'goals' of checkpoints/c.json",
    ]
