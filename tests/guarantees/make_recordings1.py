"""Writes recordings1/: the export of a store with every kind of event that a recording has.

    python tests/guarantees/make_recordings1.py

That file stands for what users have. Once a release has written it, never make it again.
"""

from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import eventstore
from eventstore_projections import Recordings, recorded

FOLDER = Path(__file__).with_name("recordings1")


class Shop:
    """Each function fails while its name is among ``failing``."""

    def __init__(self, *failing):
        self.failing, self.ran = failing, []

    def _run(self, name):
        self.ran.append(name)
        if name in self.failing:
            raise ConnectionError(111, f"{name} is down")

    @recorded(raises=ConnectionError)
    def ask(self, messages, model="small"):
        self._run(model)
        return {"role": "assistant", "content": f"{model} read {len(messages)}"}

    @recorded
    def stream(self, text):
        self._run("stream")
        yield from text.split()

    @recorded(once=True)
    def pay(self, amount, tags):
        self._run("pay")
        return amount

    @recorded
    def settle(self):
        return self.pay(Decimal("9.50"), ({"b", "a"}, b"\0"))

    def __call__(self, last="Bye."):
        chat = [{"role": "user", "content": "Where is order 4711? " * 40}]
        try:
            chat.append(self.ask(chat, "large"))
        except ConnectionError:
            chat.append(self.ask(chat))
        words = [*self.stream("one two")], next(self.stream("three four"))
        return words, self.settle(), self.ask([*chat, {"role": "user", "content": last}])


def main():
    FOLDER.mkdir(exist_ok=True)
    with eventstore.open() as store, open(FOLDER / "export.jsonl", "wb") as file:
        recordings = Recordings(store)
        for id in ("done", "in doubt"):
            with suppress(ConnectionError), recordings.record(id):
                Shop("large", "pay")()
        recordings.resolve("done", 6, run_again=True)
        with recordings.record("done"):
            Shop()()
        with recordings.fork("done", "fork", before=7):
            Shop()("Thanks.")
        store.export(file)
    (FOLDER / ".gitattributes").write_text("* -text\n")


if __name__ == "__main__":
    main()
