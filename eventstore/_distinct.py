"""The way in to ``_log/distinct.py``, for ``toolkit``."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from eventstore._event import Event
from eventstore._log.distinct import DistinctReader
from eventstore._store import Store


def read_distinct(
    store: Store,
    offsets: Iterable[int],
    *,
    wanted: Callable[[Event], object] | None = None,
    whole: Callable[[Event], object] | None = None,
) -> Iterator[Event]:
    """As ``store.events_at``, but a large value may lack what its stream has given already.

    Such an item is ``None``, or its key is left out. A list of over 64 items may come as a
    ``SparseList``. The small items at the top of a value of up to 64 are always there.

    ``wanted`` and ``whole`` are asked of an event before its data is read, perhaps more than once.
    """
    reader = DistinctReader(store._log, wanted or bool, whole or (lambda _: False))
    return reader.read(store._log.checked_offsets(offsets))
