"""Damaged files: what reads answer then, whether ``verify`` says so, and what writes then do."""

import contextlib
import mmap
import random
import shutil
import struct
import zlib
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
_LATER_COMMITS = 5
UNCHANGED = "No answer changed"
FREE_ROOT, LAST_PAGE, COMMIT_ID = 80, 136, 144  # places in a meta page


class Seen(eventstore.Projection):
    """Unlike a count, its state shows whether it came from the events that were written."""

    name = "seen"

    def initial(self):
        return []

    def apply(self, state, event):
        return [*state, zlib.crc32(f"{event.hash} {event.data}".encode())]


def data_file(path):
    (file,) = path.glob("*/data.mdb")
    return file


def word(data, place):
    return struct.unpack_from("Q", data, place)[0]


def meta_pages(data):
    """Where the older and the newer start."""
    return sorted([0, PAGE], key=lambda page: word(data, page + COMMIT_ID))


def with_last_id_lowered(data):
    """By two, which is how LMDB takes back a commit whose meta page could not be written."""
    place = meta_pages(data)[1] + COMMIT_ID
    return data[:place] + struct.pack("Q", word(data, place) - 2) + data[place + 8 :]


def nodes_of(data, page):
    fields = memoryview(bytes(data[page : page + PAGE])).cast("H")
    return [page + node for node in fields[8 : fields[6] // 2]]


def free_list(data):
    """The places of its words, if it has one page: for each commit, its id, a count, and pages."""
    nodes = nodes_of(data, word(data, meta_pages(data)[1] + FREE_ROOT) * PAGE)
    return [range(node + 8, node + 24 + 8 * word(data, node + 16), 8) for node in nodes]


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


def flip_commit_id(data, rng):
    _flip(data, rng.choice([0, PAGE]) + COMMIT_ID, rng)


def flip_free_list(data, rng):
    _flip(data, rng.choice(rng.choice(free_list(data))), rng)


def flip_key(data, rng):
    """A node's header or key, in a branch or a leaf; often the page's last, where seeks end."""
    while data[(page := rng.randrange(2 * PAGE, len(data), PAGE)) + 10] not in (1, 2):
        pass
    nodes = nodes_of(data, page)
    node = rng.choice([nodes[-1], rng.choice(nodes)])
    _flip(data, node + rng.randrange(8 + struct.unpack_from("H", data, node + 6)[0]), rng)


def truncate(data, rng):
    del data[rng.choice([rng.randrange(len(data)), rng.randrange(0, len(data), PAGE)]) :]


def zero_page(data, rng):
    page = rng.randrange(0, len(data), PAGE)
    data[page : page + PAGE] = bytes(PAGE)


HARMS = [flip_content, flip_key, flip_page_header, flip_content, flip_meta_page]
HARMS += [flip_key, truncate, zero_page, flip_free_list, flip_commit_id]


def make_store(path):
    with eventstore.open(path) as store:
        furnish(store)
        store.append_many(NewEvent(f"s{n % 7}", "T", f"{n}" * 9, id=f"{n}") for n in range(150))
        store.snapshot(Seen())
        store.compact()
        for n in range(4):  # which leaves pages free
            store.append(f"s{n}", "T")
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
    yield ("project",), one(store.project, Seen())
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
    if question[0] == "project":
        return fact == truth[question][0][: len(fact)]
    if question[0] in ("head", "version"):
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


def write_on(path):
    """Enough to use up the free pages, and to change most others. Returns what was acknowledged."""
    told = []
    with contextlib.suppress(eventstore.EventStoreError), eventstore.open(path) as store:
        store.register(ByType())
        for n in range(_LATER_COMMITS):
            news = [NewEvent(f"later-{n}-{k}", "T", k, id=f"later-{n}-{k}") for k in range(9)]
            told.append(store.append_many([*news, NewEvent("later", "U", large(n, 4 * n))]))
    return told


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
        known = [f"--projection={c.__module__}:{c.__name__}" for c in (ByType, Count, Seen)]
        status = _status(path, "verify", *known, *options)
        assert status in (0, 1)
        return status == 0

    def _harm(self, seed):
        shutil.rmtree(self.path, ignore_errors=True)
        shutil.copytree(self._whole, self.path)
        file = data_file(self.path)
        data = bytearray(file.read_bytes())
        HARMS[seed % len(HARMS)](data, random.Random(seed))
        file.write_bytes(data)

    def judge(self, seed):
        """What the damage did, what ``verify`` said, and what it said after more writes."""
        self._harm(seed)
        try:
            effect = self._effect(forked(answers, self.path))
        except DiedError:
            effect = "A read crashed its process"
        if self._verifies(self.path):
            assert effect == UNCHANGED, f"unreported: {effect}"
            assert self._is_whole(forked(write_on, self.path)), "unreported, and a write did harm"
            assert self._verifies(self.path), "unreported until after a write"
            return effect, "passed", "nothing was lost"
        self._check_rescue()
        self._harm(seed)
        return effect, "reported it", self._write_regardless()

    def _is_whole(self, told):
        """Whether each write was acknowledged, and they and all earlier answers are there."""
        found, later = forked(answers, self.path), [event for batch in told for event in batch]
        if len(told) < _LATER_COMMITS or found is None or found.keys() != self._truth.keys():
            return False
        return found["read",] == self._truth["read",] + later and all(
            _was_written(question, fact, found) if len(question) == 1 else facts == found[question]
            for question, facts in self._truth.items()
            for fact in facts or [None]
        )

    def _write_regardless(self):
        """Writes may make damage worse. They must not make up an event, or cover up a loss."""
        whole, damaged = (data_file(path).read_bytes() for path in (self._whole, self.path))
        is_like_a_failed_commit = damaged == with_last_id_lowered(whole)
        try:
            told = forked(write_on, self.path)
        except DiedError:
            told = []
        with contextlib.suppress(DiedError):
            for event in (forked(answers, self.path) or {}).get(("read",), []):
                assert event in self._truth["read",] or event.stream.startswith("later"), "made up"
        if not self._verifies(self.path):
            return "`verify` still reported it"
        if is_like_a_failed_commit:
            assert not self._verifies(self.path, "--fingerprint", self._fingerprint)
            return "the last commit stayed undone, as only a fingerprint then showed"
        assert self._is_whole(told), "a write covered up a loss"
        return "nothing was lost"

    def _effect(self, found):
        if found == self._truth:
            return UNCHANGED
        changed = {q: facts for q, facts in (found or {}).items() if facts != self._truth[q]}
        for question, facts in changed.items():
            for fact in facts:
                assert _was_written(question, fact, self._truth), f"made up: {question}, {fact}"
        return "An answer was old or incomplete" if changed else "Reads raised one of our errors"

    def _check_rescue(self):
        """``export`` ends properly, and compaction never passes damage off as a whole store."""
        assert _status(self.path, "export") in (0, 1)
        with contextlib.suppress(DiedError):
            if forked(_compact, self.path) and forked(answers, self.path) != self._truth:
                assert not self._verifies(self.path, "--fingerprint", self._fingerprint)


def damage_files(folder, seeds):
    """The outcome of each."""
    trial, outcomes = Trial(folder), []
    for seed in seeds:
        try:
            outcomes.append(trial.judge(seed))
        except Exception as error:
            error.add_note(f"after {HARMS[seed % len(HARMS)].__name__} with seed {seed}")
            raise
    return outcomes
