"""A disk that fails, or a process that dies, at the Nth call, for every N. Run by ``preloaded``.

Work then goes on, and the power is cut as well: a failure must not leave later writes unsafe.
"""

import errno
import itertools
import multiprocessing
import random
import shutil
from collections import Counter

import eventstore
from support.faults.children import Child, DiedError
from support.faults.disk import Disk, Platter
from support.faults.power import check_cut
from support.faults.workload import Workload, check

SCRIPTS = {
    "create": ["create"],
    "append_many": ["create", "append_many"],
    "group_commit": ["create", "group_commit"],
    "restore": ["create", "restore"],
    "erase": ["create", "append", "erase"],
    "compact": ["create", "append", "compact"],
    "first backup": ["create", "append", "backup"],
    "later backup": ["create", "append", "backup", "append_many", "backup"],
}


def _fail_once(disk, step, number):
    return _fail(disk, step, number, number, errno.EIO)


def _stay_full(disk, step, number):
    return _fail(disk, step, number, 1 << 30, errno.ENOSPC)


def _fail(disk, step, first, last, error):
    disk.fail(first, last, error)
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
        disk.fail(number, number, 0)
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


MISHAPS = {"fails once": _fail_once, "stays full": _stay_full, "is killed": _kill}


def break_every_call(folder, script, mishap, seed=0):
    """How often each outcome was seen."""
    counts = Counter()
    for number in itertools.count():
        rng = random.Random(seed)
        with Disk(f"{folder}/disk") as disk:
            workload = Workload(disk.root, rng, disk.mark)
            *before, step = (getattr(workload, name) for name in SCRIPTS[script])
            for earlier in before:
                earlier()
            outcome = MISHAPS[mishap](disk, step, number)
            if workload.store is None:
                workload.create()
            disk.mark("step", "resumed")
            if number % 2:  # it is tried again at once, or after other work
                workload.append()
            if script != "create":
                step()
            workload.append()
            workload.close()
        platter, when = Platter(), f"call {number} of {script}, which {mishap}"
        for entry in disk.entries:
            platter.play(*entry)
            if entry[0] == "!" and ["step", "resumed"] in platter.marks[-2:]:
                check_cut(platter, folder, random.Random(number), 0.5, when)
        check_cut(platter, folder, rng, 0, when)
        check(disk.root, platter.marks)
        shutil.rmtree(disk.root)
        if outcome is None:
            break
        counts[outcome] += 1
    return counts
