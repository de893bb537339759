"""Races without luck: a rival commits between two transactions of one call, at each place in turn.

Every transaction goes through a backend's ``_read`` or ``_write``. Just before the call's Nth, the
rival runs to its end, on another thread and another store. Nothing depends on timing, as long as
the call needs no background task and holds no lock that the rival wants.
"""

import shutil
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from itertools import count
from unittest.mock import patch

import eventstore
from eventstore._os.scheduler import _scheduler
from eventstore_projections import built_in_projections


def no_background_tasks():
    return patch.object(_scheduler, "add", lambda task, due: None)


def interleavings(original, new_location, call, rival):
    """Yields what ``call`` and ``rival`` returned, for each place and on a new copy each time."""
    for place in count():
        location = elsewhere = new_location()
        if "://" in location:
            original.backup(location)
            elsewhere += "&pool_size=7"  # which gives it connections and caches of its own
        else:
            shutil.copytree(original.location, location)  # much quicker
        with eventstore.open(location) as store, eventstore.open(elsewhere) as other:
            answer, rivals = _overtaken(store, call, place, partial(rival, other))
            if not rivals:
                assert place, "the call made no transaction"
                return
            report = other.verify(projections=built_in_projections(other))
            assert report.ok, report
        yield answer, rivals[0].result()


def _overtaken(store, call, place, rival):
    backend, places, rivals = store._log.backend, count(), []

    def begin(transaction, *arguments, **options):
        if next(places) == place:
            rivals.append(thread.submit(rival))
            wait(rivals)
        return transaction(*arguments, **options)

    hooks = {name: partial(begin, getattr(backend, name)) for name in ("_read", "_write")}
    with ThreadPoolExecutor(1) as thread, patch.multiple(backend, **hooks):
        return call(store), rivals
