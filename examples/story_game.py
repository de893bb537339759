"""A story game's selections and saved games, which outlive the program.

    python examples/story_game.py saves "world moor" "rule no-magic" new "say I open the door"
    python examples/story_game.py saves games

With no commands it reads them from the keyboard.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated

import eventstore
from eventstore_projections import Accumulator, Session, Sessions, Settings

HELP = (
    "Commands: world NAME, character NAME, model NAME, rule NAME, rules-off, show, "
    "new, say TEXT, games, continue ID, delete ID"
)
SETUP = ("world", "character", "model")


@dataclass
class Selections:
    world: str = "harbour"
    character: str = "smuggler"
    model: str = "small"
    rules: list[str] = field(default_factory=list)
    session_id: str | None = None


@dataclass
class Story:
    lines: Annotated[list[str], operator.add]


class Game:
    def __init__(self, store: eventstore.Store) -> None:
        self.store = store
        self.sessions = Sessions(store)
        self.settings = Settings(store, Selections, namespace="game", transient=("session_id",))

    def do(self, command: str) -> str:
        match command.strip().split(maxsplit=1):
            case [name, value] if name in SETUP:
                self.store.atomically(lambda: self.select(name, value))
            case ["rule", rule]:
                self.settings.toggle("rules", rule)
            case ["rules-off"]:
                self.settings.clear("rules")
            case ["new"]:
                self.store.atomically(self.new)
            case ["continue", id]:
                self.store.atomically(lambda: self.resume(id))
            case ["delete", id]:
                self.store.atomically(lambda: self.delete(id))
            case ["say", text]:
                return self.say(text)
            case ["games"]:
                return "\n".join(map(describe, self.sessions.list())) or "No saved games."
            case ["show"]:
                pass
            case _:
                return HELP
        return str(self.settings.get())

    def select(self, name: str, value: str) -> None:
        if id := self.settings.update(**{name: value}).session_id:
            self.sessions.update(id, metadata={name: value})

    def new(self) -> None:
        self.leave()
        selected = self.settings.get()
        setup = {name: getattr(selected, name) for name in SETUP}
        self.settings.update(session_id=self.sessions.start("Story", metadata=setup).id)

    def resume(self, id: str) -> None:
        self.leave()
        session = self.sessions.resume(id)
        self.settings.update(session_id=id, **{name: session.metadata[name] for name in SETUP})

    def delete(self, id: str) -> None:
        self.sessions.delete(id)
        self.store.erase(f"story-{id}")
        if self.settings.get().session_id == id:
            self.settings.update(session_id=None)

    def leave(self) -> None:
        if id := self.settings.get().session_id:
            self.sessions.end(id, "paused")
            self.settings.update(session_id=None)

    def say(self, text: str) -> str:
        selected = self.settings.get()
        if selected.session_id is None:
            return "Start a game with `new`, or `continue` one."
        story = Accumulator(self.store, f"story-{selected.session_id}", Story)
        story.update(lines=[f"{selected.character}: {text}"])  # a real game asks the model here
        return "\n".join(story.get().lines)


def describe(session: Session) -> str:
    return f"{session.id}  {session.metadata['character']} in {session.metadata['world']}"


def play(location: str, commands: Iterable[str]) -> None:
    with eventstore.open(location) as store:
        game = Game(store)
        try:
            for command in commands:
                try:
                    print(game.do(command), flush=True)
                except eventstore.EventStoreError as error:
                    print(error, file=sys.stderr)
        finally:
            store.atomically(game.leave)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(f"Usage: story_game.py FOLDER [COMMAND]...\n{HELP}")
    play(sys.argv[1], sys.argv[2:] or sys.stdin)
