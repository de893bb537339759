"""A disk that fails, or a process that dies, at the Nth call, for every N. Run by ``preloaded``.

Work then goes on, and the power is cut as well: a failure must not leave later writes unsafe.
"""

import errno
import itertools
import multiprocessing
import random
import shutil
from collections import Counter
from functools import partial

import eventstore
from support.faults.children import Child, DiedError
from support.faults.disk import ALL_CALLS, KILL, SHORT, SYNCS, WRITES, Disk, Platter
from support.faults.power import check_cut
from support.faults.workload import Workload, check

SCRIPTS = {
    "create": ["create"],
    "append_many": ["create", "append_many"],
    "group_commit": ["create", "group_commit"],
    "restore": ["create", "restore"],
    "erase": ["create", "append", "erase"],
    "snapshot": ["create", "append", "snapshot"],
    "compact": ["create", "append", "compact"],
    "first backup": ["create", "append", "backup"],
    "later backup": ["create", "append", "backup", "append_many", "backup"],
    "archive": ["create", "restore", "archive"],
    "import_log": ["create", "append", "import_log"],
}


def _fail(mishap, kinds, count, disk, step, first):
    disk.fail(first, first + count - 1, mishap, kinds)
    try:
        step()
    except eventstore.StorageError:
        return "raised"
    finally:
        calls = disk.mend()
    return "did without" if calls > first else None


def _kill(disk, step, number):
    """The survivor has the store open meanwhile, so nothing resets LMDB's table of locks."""
    store, has_reopened = step.__self__.store, multiprocessing.Event()

    def die():
        has_reopened.wait()
        disk.fail(number, number, KILL)
        step()

    with Child(die) as child:
        if store is not None:
            store.atomically(lambda: None)
        has_reopened.set()
        try:
            child.result()
        except DiedError as death:
            assert death.args == ("SIGKILL",)
            return "killed"
    return None


_FOR_GOOD = 1 << 30
MISHAPS = {
    "fails once": partial(_fail, errno.EIO, ALL_CALLS, 1),
    "stays full": partial(_fail, errno.ENOSPC, ALL_CALLS, _FOR_GOOD),
    "fails every sync": partial(_fail, errno.EIO, SYNCS, _FOR_GOOD),
    "writes short": partial(_fail, SHORT, WRITES, 1),
    "is killed": _kill,
}


def break_every_call(folder, script, mishap, seed=0, stride=1):
    """How often each outcome was seen, at one call in ``stride``."""
    counts = Counter()
    for number in itertools.count(0, stride):
        rng = random.Random(seed)
        with Disk(f"{folder}/disk") as disk:
            workload = Workload(disk.root, rng, disk.mark)
            *before, step = (getattr(workload, name) for name in SCRIPTS[script])
            for earlier in before:
                earlier()
            outcome = MISHAPS[mishap](disk, step, number)
            disk.look()
            if workload.store is None:
                workload.create()
            disk.mark("step", "resumed")
            if number % 2:  # it is tried again at once, or after other work
                workload.append()
            if script != "create":
                step()
            workload.append()
            workload.close()
        check(disk.root, _cut_power(disk.entries, folder, number, script, mishap))
        shutil.rmtree(disk.root)
        if outcome is None:
            break
        counts[outcome] += 1
    return counts


def _cut_power(entries, folder, number, script, mishap):
    """As work resumes, and at the end. Returns the promises.

    After an I/O error, also before the next sync: the disk may have a commit that LMDB took back.
    """
    platter, rng, is_due = Platter(), random.Random(number), False
    when = f"call {number} of {script}, which {mishap}"
    for entry in entries:
        if is_due and entry[0] == "s" and entry[1].endswith(("data.mdb", "-wal")):
            check_cut(platter, folder, rng, 0.5, when)
            is_due = False
        platter.play(*entry)
        if entry[0] == "!" and ["step", "resumed"] in platter.marks[-2:]:
            check_cut(platter, folder, rng, 0.5, when)
            is_due = mishap.startswith("fails") and platter.marks[-1] == ["step", "resumed"]
    check_cut(platter, folder, rng, 0, when)
    return platter.marks
