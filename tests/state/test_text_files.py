"""JSON and YAML as they come from a chat, an editor or Python: read, or refused for their cause."""

import json

import pytest

from eventstore_projections import FileContentError, StateManager, import_json


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ('```json\n{"a": 1}\n```\n', 1, "code fence"),
        ('Here it is:\n\n```\n{"a": 1}\n```\n', 3, "code fence"),
        ('// settings\n{"a": 1}', 1, "comment"),
        ('{\n  "a": 1, // one\n  "b": 2\n}', 2, "comment"),
        ('{\n  "a": 1 /* one */\n}', 2, "comment"),
        ('{"a": 1}\n# the end', 2, "comment"),
        ("{'a': 1}", 1, "single quotes"),
        ("{“a”: 1}", 1, "typographic quotes"),
        ('{"a":\n True}', 2, "Python's True"),
        ('{\n\xa0\xa0"a": 1}', 2, "no-break"),
        ('{"a": "one\ttwo"}', 1, "tab or line break"),
        ('{"a": "C:\\Users"}', 1, "backslash"),
    ],
)
def test_json_is_refused_for_its_real_cause(store, tmp_path, text, line, cause):
    (file := tmp_path / "state.json").write_text(text, encoding="utf-8")
    with pytest.raises(FileContentError, match=f"line {line}: .*{cause}"):
        import_json(store, file)
    assert store.head == 0


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("```yaml\nstate:\n  data_dir: data\n```\n", 1, "code fence"),
        ("Use this:\n```\nstate: {}\n```\n", 2, "code fence"),
        ("state:\n\tdata_dir: data\n", 2, "tab"),
        ("state:\n  data_dir: data\n\tmax_checkpoints: 3\n", 3, "tab"),
        ("// settings\nstate:\n  data_dir: data\n", 1, "comment"),
        ("state:\n  data_dir: data // for now\n", 2, "comment"),
        ('{\n  // where\n  "state": {"data_dir": "data"}\n}', 2, "comment"),
        ('{\n  "data_dir": "data", // where\n  "max_checkpoints": 3\n}', 2, "comment"),
        ("state:\n\xa0\xa0data_dir: data\n", 2, "no-break"),
        ("state:\n  data_dir:\xa0data\n  max_checkpoints: 3\n", 2, "no-break"),
        ("state:\n  data_dir: @data\n", 2, "begins with @"),
        ("state: {}\n---\nstate: {}\n", 2, "second document"),
    ],
)
def test_yaml_is_refused_for_its_real_cause(tmp_path, monkeypatch, text, line, cause):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / "config.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(FileContentError, match=f"line {line}: .*{cause}"):
        StateManager.from_file(file)
    assert list(tmp_path.iterdir()) == [file]


def test_a_configuration_may_be_json_with_tabs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = tmp_path / "config.json"
    file.write_text(json.dumps({"state": {"data_dir": "kept"}}, indent="\t"))
    with StateManager.from_file(file) as state:
        assert state.store.location == str(tmp_path / "kept")
