import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import time
from pathlib import Path
from uuid import UUID, uuid4

import msgspec
import pydantic
import pytest

import eventstore
from eventstore import InvalidInputError
from eventstore_projections import Keys, Settings

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@dataclass
class Game:
    world: str = "harbour"
    volume: int = 5
    rules: list[str] = field(default_factory=list)
    session_id: str | None = None


class GameStruct(msgspec.Struct):
    world: str = "harbour"
    volume: int = 5
    rules: list[str] = []
    session_id: str | None = None


class GameModel(pydantic.BaseModel):
    world: str = "harbour"
    volume: int = 5
    rules: list[str] = []
    session_id: str | None = None


@pytest.fixture(params=[Game, GameStruct, GameModel])
def model(request):
    return request.param


def open_settings(store, model=Game):
    return Settings(store, model, namespace="game", transient=("session_id",))


def test_changes_survive_a_restart_but_for_transient_ones(path, model):
    with eventstore.open(path) as store:
        settings = open_settings(store, model)
        assert (settings.get(), store.head) == (model(), 0)
        assert settings.update(world="moor", session_id="s1") == settings.get()
        assert settings.get() == model(world="moor", session_id="s1")
    with eventstore.open(path) as store:
        settings = open_settings(store, model)
        assert settings.get() == model(world="moor")
        assert Keys(store).load("session_id", namespace="game") == "s1"
        settings.update(session_id="s1")
        assert settings.get().session_id == "s1"


def test_lists(store, model):
    settings = open_settings(store, model)
    assert settings.add("rules", "a").rules == ["a"]
    head = store.head
    assert (settings.add("rules", "a").rules, store.head) == (["a"], head)
    assert settings.toggle("rules", "b").rules == ["a", "b"]
    assert settings.toggle("rules", "a").rules == ["b"]
    assert settings.clear("rules") == settings.get() == model()
    assert settings.get(at=head).rules == ["a"]


def test_an_invalid_change_saves_nothing(store, model):
    settings = open_settings(store, model)
    for act, name in [
        (lambda: settings.update(world="moor", volume="loud"), "volume"),
        (lambda: settings.update(wrld="moor"), "wrld"),
        (lambda: settings.add("rules", 7), "rules"),
        (lambda: settings.toggle("world", "a"), "world"),
        (lambda: Settings(store, model, transient=["sesion"]), "sesion"),
        (lambda: Settings(store, msgspec.defstruct("Bare", ["needed"])), "needed"),
    ]:
        with pytest.raises(InvalidInputError, match=name):
            act()
    assert store.head == 0


@pytest.mark.parametrize("invalid", [{"volume": "loud"}, {"volume": "loud", "rules": 7}])
def test_an_invalid_field_falls_back_with_one_warning_and_is_not_lost(store, model, invalid):
    settings, keys = open_settings(store, model), Keys(store)
    settings.update(world="moor", volume=9)
    for name, value in invalid.items():
        keys.save(name, value, "game")
    with pytest.warns(UserWarning, match="is invalid") as caught:
        assert settings.get() == model(world="moor")
    assert {str(warning.message).split("'")[1] for warning in caught} == set(invalid)
    settings.update(world="dune")
    assert keys.load("volume", namespace="game") == "loud"


def test_a_missing_field_falls_back_with_a_warning(store, model):
    Keys(store).save("world", "moor", "game")
    Keys(store).save("rules", ["a"], "game")
    with pytest.warns(UserWarning, match="'volume' of 'game' is missing"):
        assert open_settings(store, model).get() == model(world="moor", rules=["a"])


def test_fields_that_depend_on_each_other_survive_an_invalid_third(store):
    @dataclass
    class Range:
        low: int = 0
        high: int = 1
        unit: str = "m"

        def __post_init__(self):
            if self.low > self.high:
                raise ValueError("low is above high")

    settings = Settings(store, Range)
    with pytest.raises(InvalidInputError, match="low is above high"):
        settings.update(low=5)
    settings.update(low=5, high=9)
    Keys(store).save("unit", 3, "settings")
    with pytest.warns(UserWarning, match="'unit'"):
        assert settings.get() == Range(5, 9)


def test_concurrent_changes_are_atomic(store):
    def change(n):
        settings = open_settings(store)
        settings.add("rules", str(n % 10))
        settings.toggle("rules", "even")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(change, range(30)))
    assert sorted(open_settings(store).get().rules) == list("0123456789")


def test_watch_gives_each_change_whole(store):
    settings = open_settings(store)
    first = settings.update(volume=1)
    before = store.head
    changes = settings.watch(timeout=0, initial=True)
    expected = [first, settings.update(world="moor", volume=2), settings.add("rules", "a")]
    Keys(store).save("unknown", 1, "game")
    Keys(store).save("world", "other", "game:nested")
    Keys(store).restore(before)
    assert list(changes) == [*expected, first]


def test_watch_hears_another_process_from_asyncio(store, path):
    settings = open_settings(store)
    settings.update(volume=1)
    code = (
        "import sys, eventstore, eventstore_projections as p;"
        "p.Keys(eventstore.open(sys.argv[1])).save('world', 'moor', 'game')"
    )

    async def main():
        seen = []
        async for game in settings.aio.watch(timeout=60, initial=True):
            seen.append(game.world)
            if len(seen) == 2:
                return seen
            subprocess.run([sys.executable, "-c", code, path], check=True)
        return None

    assert asyncio.run(main()) == ["harbour", "moor"]


def test_watch_may_begin_on_an_empty_store_and_ends_when_it_closes(path):
    with eventstore.open(path) as store:
        settings = open_settings(store)
        changes = settings.watch()
        settings.update(session_id="s1")
        assert next(changes) == Game(session_id="s1")
    assert list(changes) == []


def test_items_are_compared_as_the_model_sees_them(store):
    class Project(pydantic.BaseModel):
        root: Path = Path("src")
        files: list[Path] = []
        games: list[Game] = []

    settings = Settings(store, Project)
    settings.add("files", "a/")
    assert settings.add("files", "a").files == [Path("a")]
    assert settings.toggle("games", {"world": "moor"}).games == [Game("moor")]
    assert settings.toggle("games", Game("moor")).games == []


def test_a_field_that_was_never_set_follows_a_later_default(store):
    @dataclass
    class Next:
        world: str = "city"
        volume: int = 7
        rules: list[str] = field(default_factory=lambda: ["fair"])
        session_id: str | None = None

    open_settings(store).update(world="harbour")  # chosen, though it is the default
    settings = open_settings(store, Next)
    assert settings.get() == settings.update(session_id=None) == Next("harbour", 7, ["fair"])
    assert open_settings(store).get() == Game()


def test_a_field_that_was_set_and_has_gone_is_missing(store):
    settings = open_settings(store)
    settings.update(world="moor")
    settings.update(volume=9)
    Keys(store).delete("volume", "game")
    with pytest.warns(UserWarning, match="'volume' of 'game' is missing") as caught:
        assert settings.get() == Game("moor")
    assert len(caught) == 1


def test_a_random_default_is_drawn_once_and_kept(store):
    @dataclass
    class Device:
        id: UUID = field(default_factory=uuid4)
        name: str = ""

    settings = Settings(store, Device)
    drawn = settings.get().id
    assert settings.get().id == settings.update(name="laptop").id == drawn
    assert Settings(store, Device).update(name="desk") == Device(drawn, "desk")


@pytest.mark.parametrize(
    ("method", "item", "left"),
    [("add", "c", ["a", "b", "c"]), ("add", "a", ["a", "b"]), ("toggle", "a", ["b"])],
)
def test_a_change_to_a_list_with_an_invalid_item_keeps_the_others(store, model, method, item, left):
    settings = open_settings(store, model)
    settings.update(rules=[])
    Keys(store).save("rules", ["a", 7, "b"], "game")
    with pytest.warns(UserWarning, match="'rules' of 'game' is invalid"):
        assert getattr(settings, method)("rules", item).rules == left
    assert open_settings(store, model).get().rules == left


URL = pydantic.TypeAdapter(pydantic.HttpUrl).validate_python("https://example.org/")


@dataclass
class Places:
    root: Path = Path("src")
    alarm: time = time(7, 30)
    site: pydantic.HttpUrl = field(default_factory=lambda: URL)
    recent: list[Path] = field(default_factory=lambda: [Path("first")])
    label: str = ""


class PlacesModel(pydantic.BaseModel):
    root: Path = Path("src")
    alarm: time = time(7, 30)
    site: pydantic.HttpUrl = URL
    recent: list[Path] = [Path("first")]
    label: str = ""


@pytest.mark.parametrize("model", [Places, PlacesModel])
def test_what_settings_give_they_also_take(store, model):
    settings = Settings(store, model)
    assert settings.add("recent", Path("a")).recent == [Path("first"), Path("a")]
    assert settings.toggle("recent", Path("first")).recent == [Path("a")]
    given = settings.get()
    changed = settings.update(root=given.root / "lib", alarm=given.alarm, site=given.site)
    assert (
        changed == Settings(store, model).get() == model(root=Path("src/lib"), recent=[Path("a")])
    )
    assert Keys(store).load("alarm", namespace="settings") == "07:30:00"
    with pytest.raises(InvalidInputError, match=r"value\['label'\].*PosixPath"):
        settings.update(label=Path("a"))
