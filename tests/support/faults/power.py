"""Power cuts, after every call that a workload makes to its disk. Run by ``preloaded``."""

import random
import shutil
from collections import Counter
from pathlib import Path

from support.faults.disk import Disk, Platter
from support.faults.workload import Workload, check

STEPS = ["append", "append_many", "group_commit", "restore", "erase", "snapshot", "compact"]
LAST_STEPS = ["backup", "archive", "import_log", "close"]


def cut_power(folder, seed, shares_kept, stride=1):
    """By step, the number of images checked. Each has a share of the unsynced changes.

    Of the calls that only write, one in ``stride`` is followed by a cut.
    """
    rng = random.Random(seed)
    first, second = rng.sample(STEPS, len(STEPS)), rng.sample(["append", "erase"], 2)
    with Disk(f"{folder}/disk") as disk:
        workload = Workload(disk.root, rng, disk.mark)
        for step in ["create", *first, "backup", *second, *LAST_STEPS]:
            disk.mark("step", step)
            getattr(workload, step)()
            disk.look()
    platter, counts = Platter(), Counter()
    for position, entry in enumerate(disk.entries):
        platter.play(*entry)
        step = next(mark[1] for mark in reversed(platter.marks) if mark[0] == "step")
        for share in shares_kept if entry[0] != "w" or position % stride == 0 else ():
            check_cut(platter, folder, rng, share, f"seed {seed}, {step}, entry {position}")
            counts[step] += 1
    shutil.rmtree(disk.root)
    return counts


def check_cut(platter, folder, rng, share_kept, when):
    image = Path(folder, "image")
    platter.cut(image, rng, share_kept)
    try:
        check(image, platter.marks)
    except Exception as error:
        error.add_note(f"after a power cut at {when}, with {share_kept} of unsynced changes kept")
        raise
    shutil.rmtree(image)
