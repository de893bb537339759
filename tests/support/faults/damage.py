"""Damaged files: what reads answer then, and whether ``verify`` says so."""

import contextlib
import mmap
import random
import shutil
from collections import Counter
from functools import partial
from pathlib import Path

from click.testing import CliRunner

import eventstore
from eventstore import NewEvent
from eventstore_tools.cli import cli
from support.audit import ByType, Count, furnish, large
from support.cli import run
from support.faults.children import DiedError, forked

PAGE = mmap.PAGESIZE
_STREAMS = ["user", "$doc", "$gone", "secret", "n" * 500, *(f"s{n}" for n in range(7))]


def _flip(data, place, rng):
    data[place] ^= 1 << rng.randrange(8)


def flip_content(data, rng):
    while not any(data[(place := rng.randrange(len(data))) : place + 8]):
        pass  # unused space is zeros
    _flip(data, place, rng)


def flip_page_header(data, rng):
    _flip(data, rng.randrange(2 * PAGE, len(data), PAGE) + rng.randrange(24), rng)


def flip_meta_page(data, rng):
    _flip(data, rng.choice([0, PAGE]) + rng.randrange(152), rng)


def flip_key(data, rng):
    """A node's header or key, in a branch or a leaf; often the page's last, where seeks end."""
    while data[(page := rng.randrange(2 * PAGE, len(data), PAGE)) + 10] not in (1, 2):
        pass
    fields = memoryview(bytes(data[page : page + PAGE])).cast("H")
    nodes = fields[8 : fields[6] // 2]
    node = rng.choice([nodes[-1], rng.choice(nodes)])
    _flip(data, page + node + rng.randrange(8 + fields[node // 2 + 3]), rng)


def truncate(data, rng):
    del data[rng.choice([rng.randrange(len(data)), rng.randrange(0, len(data), PAGE)]) :]


def zero_page(data, rng):
    page = rng.randrange(0, len(data), PAGE)
    data[page : page + PAGE] = bytes(PAGE)


HARMS = [flip_content, flip_key, flip_page_header, flip_content, flip_meta_page]
HARMS += [flip_key, truncate, zero_page]


def make_store(path):
    with eventstore.open(path) as store:
        furnish(store)
        store.append_many(NewEvent(f"s{n % 7}", "T", f"{n}" * 9, id=f"{n}") for n in range(150))
        store.snapshot(Count())
        store.compact()
        store.append("$doc", "U", large(9) + large(13))


def _questions(store):
    """Each answer is a list of facts."""

    def one(function, *arguments):
        return lambda: [function(*arguments)]

    def last(stream, at):
        with contextlib.suppress(eventstore.HistoryPrunedError):
            return store.last(stream, at)
        return "pruned"

    yield ("head",), lambda: [store.head]
    yield ("read",), store.read
    yield ("latest",), store.latest
    yield ("streams",), store.streams
    yield ("consumers",), lambda: store.consumers().items()
    yield ("checkpoints",), store.checkpoints
    yield ("query",), partial(store.query, ByType())
    yield ("project",), one(store.project, Count())
    for stream in _STREAMS:
        yield ("read", stream), partial(store.read, stream)
        yield ("version", stream), one(store.version, stream)
        for at in (None, 7, 90):
            yield ("last", stream, at), one(last, stream, at)


def answers(path):
    """Those that did not end in one of our errors; ``None`` if the store does not open."""
    found = {}
    try:
        store = eventstore.open(path, readonly=True)
    except eventstore.EventStoreError:
        return None
    with store:
        for question, ask in _questions(store):
            with contextlib.suppress(eventstore.EventStoreError):
                found[question] = list(ask())
    return found


def _was_written(question, fact, truth):
    """It may be out of date, but it is not made up."""
    if question[0] in ("head", "version", "project"):
        return 0 <= fact <= truth[question][0]
    if question[0] == "last":
        return fact in (None, "pruned") or fact in truth["read", question[1]]
    return fact in truth[("read",) if question == ("latest",) else question]


def _status(path, *arguments):
    """The command's exit status. A traceback or a signal fails the trial."""
    words = ["--store", str(path), *arguments]
    return forked(lambda: CliRunner().invoke(cli, words, catch_exceptions=False).exit_code)


def _compact(path):
    with contextlib.suppress(eventstore.EventStoreError), eventstore.open(path) as store:
        store.compact()
        return True
    return False


class Trial:
    def __init__(self, folder):
        self._whole, self.path = Path(folder, "whole"), Path(folder, "damaged")
        make_store(self._whole)
        self._truth = answers(self._whole)
        with eventstore.open(self._whole) as store:
            self._fingerprint = store.fingerprint()
        for command in ("verify", "export"):  # here, so that each fork finds all imported
            run(self._whole, command)

    def _verifies(self, path, *options):
        known = ["--projection=support.audit:ByType", "--projection=support.audit:Count"]
        status = _status(path, "verify", *known, *options)
        assert status in (0, 1)
        return status == 0

    def harm(self, seed):
        shutil.rmtree(self.path, ignore_errors=True)
        shutil.copytree(self._whole, self.path)
        (file,) = self.path.glob("*/data.mdb")
        data = bytearray(file.read_bytes())
        HARMS[seed % len(HARMS)](data, random.Random(seed))
        file.write_bytes(data)

    def judge(self):
        try:
            found = forked(answers, self.path)
        except DiedError:
            effect = "a read crashed"
        else:
            effect = self._effect(found)
        if not self._verifies(self.path):
            self._check_rescue()
            return f"{effect}; verify reported it"
        if effect == "no answer changed":
            return effect
        assert found[("head",)] == [self._truth[("head",)][0] - 1], f"unreported: {effect}"
        assert not self._verifies(self.path, "--fingerprint", self._fingerprint)
        return "the last commit was undone; verify reported it given a fingerprint"

    def _effect(self, found):
        if found == self._truth:
            return "no answer changed"
        changed = {q: facts for q, facts in (found or {}).items() if facts != self._truth[q]}
        for question, facts in changed.items():
            for fact in facts:
                assert _was_written(question, fact, self._truth), f"made up: {question}, {fact}"
        return "an answer was old or incomplete" if changed else "reads raised"

    def _check_rescue(self):
        """``export`` ends properly, and compaction never passes damage off as a whole store."""
        assert _status(self.path, "export") in (0, 1)
        with contextlib.suppress(DiedError):
            if forked(_compact, self.path) and forked(answers, self.path) != self._truth:
                assert not self._verifies(self.path, "--fingerprint", self._fingerprint)


def damage_files(folder, seeds):
    """How often each outcome was seen."""
    trial, counts = Trial(folder), Counter()
    for seed in seeds:
        trial.harm(seed)
        try:
            counts[trial.judge()] += 1
        except Exception as error:
            error.add_note(f"after {HARMS[seed % len(HARMS)].__name__} with seed {seed}")
            raise
    return counts
