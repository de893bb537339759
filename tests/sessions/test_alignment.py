import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eventstore_projections import diff_values


def merged(keys, ledger, base, edit, save):
    """What a hand edit and a save of one list come to."""
    keys.save("list", base, "agent")
    ledger.update()
    keys.save("list", save, "agent")
    file = ledger.directory / "STATE.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"list": edit}))
    ledger.update()
    return keys.load("list", namespace="agent")


def changed(items, changes):
    return [changes.get(n, item) for n, item in enumerate(items)]


@pytest.mark.parametrize("size", [201, 5000])
@pytest.mark.parametrize("period", [2, 7])
def test_a_deletion_before_repeating_items_undoes_no_save(keys, ledger, size, period):
    base = [f"todo {n % period}" for n in range(size)]
    saved = changed(base, {150: "saved"})
    assert merged(keys, ledger, base, base[1:], saved) == saved[1:]


@pytest.mark.parametrize("period", [1, 2, 7])
def test_changes_among_repeating_items_stay_in_their_places(keys, ledger, period):
    size, edited = 201, [0, 100, 200]
    base = [f"todo {n % period}" for n in range(size)]
    edit, save = dict.fromkeys(edited, "edited"), {150: "saved"}
    found = merged(keys, ledger, base, changed(base, edit), changed(base, save))
    assert found == changed(base, edit | save)


def test_an_insertion_before_repeating_items_undoes_no_save(keys, ledger):
    base = ["todo", "wip", "done"] * 67
    saved = changed(base, {150: "saved"})
    assert merged(keys, ledger, base, ["new", *base, "end"], saved) == ["new", *saved, "end"]


def test_many_edits_of_a_long_list_undo_no_save(keys, ledger):
    base, chance = ["todo"] * 10_000, random.Random(1)
    places = chance.sample(range(len(base)), 2000)
    edit, save = dict.fromkeys(places[:1000], "edited"), dict.fromkeys(places[1000:], "saved")
    found = merged(keys, ledger, base, changed(base, edit), changed(base, save))
    assert found == changed(base, edit | save)


def test_a_record_is_known_by_its_name_when_its_neighbour_goes(keys, ledger):
    a, b = ({"name": name, "status": "todo"} for name in "ab")
    edit, save = [b | {"status": "done"}], [a, b | {"by": "me"}]
    assert merged(keys, ledger, [a, b], edit, save) == [b | {"status": "done", "by": "me"}]


@pytest.mark.parametrize("size", [300, 6000])
def test_a_diff_of_repeating_items_is_the_smallest(size):
    before = [n % 3 for n in range(size)]
    after = ["new", *before[:-1], "last"]
    assert [(it.path, it.kind) for it in diff_values(before, after)] == [
        ((0,), "added"),
        ((size,), "changed"),
    ]


def test_an_import_of_repeating_lines_adds_only_the_new_ones(ledger, tmp_path):
    body = "- tests pass\n- lint passes\n\n" * 100
    for name in "ab":
        (tmp_path / name).write_text(f"top {name}\n{body}end {name}\n")
        added = ledger.import_file(tmp_path / name)
    assert added.lines == 2 and ledger.text().count("tests pass") == 100


@given(*[st.lists(st.integers(0, 150), max_size=400)] * 2)
def test_matches_are_of_equal_items_and_in_order(old, new):
    from eventstore_projections._kit.alignment import matches

    found = matches(old * 3, new * 3)
    assert all((old * 3)[i] == (new * 3)[j] for i, j in found)
    for side in zip(*found, strict=True):
        assert list(side) == sorted(set(side))
    assert len(matches(old, new + old)) == len(old) or len(new) > 70
