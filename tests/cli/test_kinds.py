"""A kind that is described in one file gets all of the upkeep, and search."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from eventstore import InvalidInputError, stream_name
from eventstore_projections import Retention, kinds, measure_usage
from support.cli import COMMAND, run
from support.toy_kind import Colours, Toys, paint, speak


@pytest.fixture
def command(store, path, tmp_path):
    """Runs the command in a new process, with the toy kind's package installed."""
    (package := tmp_path / "site" / "toys-1.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text("Name: toys\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[eventstore.kinds]\ntoy = support.toy_kind:Toys\n")
    search_path = os.pathsep.join(map(str, [package.parent, Path(__file__).parents[1]]))
    store.register(Colours())
    for box, colour in [("ana", "red"), ("ana", "blue"), ("ana", "green"), ("anabel", "red")]:
        paint(store, box, "car", colour)

    def call(*words):
        environment = os.environ | {"PYTHONPATH": search_path}
        words = [*COMMAND, "--store", path, *words]
        return subprocess.check_output(words, env=environment, text=True)

    return call


def test_stats_and_verify_know_it(command):
    stats = command("stats")
    assert "Toybox" in stats
    assert "prune --keep-coats 1" in stats
    assert json.loads(command("verify", "--json"))["checked"] == ["toy colours"]


def test_prune_and_erase_know_it(command, store):
    assert "Pruned 2 events (coats)" in command("prune", "--keep-coats", "1")
    assert [event.data for event in store.read(prefix="$toy/")] == ["green", "red"]
    command("erase", "--toybox", "ana", "--yes")
    assert store.streams("$toy/") == ["$toy/anabel/car"]


def test_search_and_messages_know_it(command, store):
    for box, words in [("ana", "Red is best"), ("anabel", "Red again"), ("ana", "Vroom")]:
        speak(store, box, "doll", words)

    def rows(*words):
        return map(json.loads, command(*words, "--toybox", "ana", "--json").splitlines())

    assert [(hit["kind"], hit["name"], hit["snippet"]) for hit in rows("search", "red")] == [
        ("toy", "doll in ana", "Red is best"),
        ("toy", "car in ana", "red"),
    ]
    assert [(row["role"], row["text"], row["is_current"]) for row in rows("messages")] == [
        ("toy", "Red is best", False),
        ("toy", "Vroom", True),
    ]


def test_a_program_registers_it(store, toys):
    paint(store, "ana", "car", "red")
    assert [group.name for group in measure_usage(store).groups["toybox"]] == ["ana"]
    assert Retention(limits={"toys_older_than": 0}).prune(store)["toys"].events == 1
    with pytest.raises(InvalidInputError, match="Another kind has the name"):
        kinds.register_kind(Toys())


def test_unknown_limits_and_selectors_are_refused(store):
    with pytest.raises(InvalidInputError, match="keep_coats"):
        Retention(limits={"keep_coats": 1})
    with pytest.raises(InvalidInputError, match="toybox"):
        kinds.select(store, toybox="ana")


def test_a_conversation_is_a_kind(store, path):
    store.append(stream_name("conversation", "ana"), "$ItemAdded", {"role": "user"})
    assert "Conversation" in run(path, "stats").stdout
    run(path, "erase", "--conversation", "ana", "--yes")
    assert store.streams("$conversation") == []
