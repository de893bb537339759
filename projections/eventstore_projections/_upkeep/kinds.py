"""The folds and indexes that our own projections keep."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from eventstore import CorruptionError, Index, Projection, Store, stream_parts
from eventstore_projections._keys.retention import KEY_EXPIRY
from eventstore_projections._kit.arguments import check_store
from eventstore_projections._kit.expiry import CACHE_EXPIRY, MEMORY_EXPIRY
from eventstore_projections._queue.jobs import PREFIX, Claims, Submissions


def built_in_projections(store: Store) -> list[Projection[Any] | Index]:
    """Those that keys, caches, queues and memory keep, for ``store.verify`` and ``rebuild``."""
    queues: set[str] = set()
    with suppress(CorruptionError):  # the caller is about to name it, or mend it
        queues = {stream_parts(stream)[0] for stream in check_store(store).streams(PREFIX)}
    return [CACHE_EXPIRY, KEY_EXPIRY, MEMORY_EXPIRY, Submissions(), *map(Claims, sorted(queues))]
