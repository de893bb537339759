"""Whether a store is fit for work, for a supervisor."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import nullcontext

import msgspec

import eventstore
from eventstore import Duration, EventStoreError, InvalidInputError, Store
from eventstore.toolkit import to_seconds
from eventstore_projections._upkeep.checkpoints import first_change_after
from eventstore_projections._upkeep.statistics import checkpoint_age_seconds, consumer_lag


class HealthCheck(msgspec.Struct, frozen=True):
    """One thing that was looked at."""

    name: str
    ok: bool
    detail: str


class Health(msgspec.Struct, frozen=True):
    """The result of ``check_health``."""

    checks: list[HealthCheck]

    @property
    def ok(self) -> bool:
        return all(check.ok for check in self.checks)

    def __bool__(self) -> bool:
        return self.ok


def check_health(
    store: Store | str | os.PathLike[str],
    *,
    min_free_bytes: int = 100_000_000,
    max_lag: int = 10_000,
    max_checkpoint_age: Duration | None = None,
) -> Health:
    """Check an open store or a location, without changing it. A failure is a result, not an error.

    The checkpoint check fails if a change has gone without one for ``max_checkpoint_age``, so an
    idle store stays healthy.
    """
    if not isinstance(store, Store | str | os.PathLike):
        raise InvalidInputError(
            f"Give a location or an open store, such as state.store, not {type(store).__name__}."
        )
    for name, limit in {"min_free_bytes": min_free_bytes, "max_lag": max_lag}.items():
        if not isinstance(limit, int | float) or not limit >= 0:
            raise InvalidInputError(f"{name} must be a number from 0 up, not {limit!r:.50}.")
    max_age = None if max_checkpoint_age is None else to_seconds(max_checkpoint_age, "An age")
    checks: list[HealthCheck] = []
    try:
        given = nullcontext(store) if isinstance(store, Store) else None
        with given or eventstore.open(store, readonly=True) as opened:  # type: ignore[arg-type]
            next(opened.read(reverse=True, limit=1, data=False), None)
            checks.append(HealthCheck("opens", True, f"the head is at offset {opened.head}"))
            checks += _surroundings(opened, min_free_bytes)
            checks += [_consumers(opened, max_lag), _checkpoint(opened, max_age)]
    except EventStoreError as error:
        checks.append(HealthCheck("reads" if checks else "opens", False, str(error)))
    return Health(checks)


def _surroundings(store: Store, min_free_bytes: int) -> Iterator[HealthCheck]:
    metrics = store.metrics()
    if (free := metrics.free_bytes) is not None:
        detail = f"{free / 1e6:,.0f} MB free; the least allowed is {min_free_bytes / 1e6:,.0f}"
        yield HealthCheck("disk", free >= min_free_bytes, detail)
    if stale := metrics.stale_readers:
        yield HealthCheck("readers", False, f"{stale} stale: resume or end the paused process")
    elif stale is not None:
        yield HealthCheck("readers", True, "none is stale")


def _consumers(store: Store, max_lag: int) -> HealthCheck:
    lags = consumer_lag(store)
    if not lags:
        return HealthCheck("consumers", True, "there are none")
    name = max(lags, key=lambda name: lags[name])
    detail = f"{name!r:.80} is {lags[name]:,} events behind; the most allowed is {max_lag:,}"
    return HealthCheck("consumers", lags[name] <= max_lag, detail)


def _checkpoint(store: Store, max_age: float | None) -> HealthCheck:
    age = checkpoint_age_seconds(store)
    detail = "there is none" if age is None else f"the last is {age:,.0f} s old"
    change = first_change_after(store, store.checkpoints())
    if change is None:
        return HealthCheck("checkpoint", True, f"{detail}, and nothing has changed")
    waited = max((store.now() - change.time).total_seconds(), 0)
    is_ok = max_age is None or waited <= max_age
    return HealthCheck(
        "checkpoint", is_ok, f"{detail}; a change has waited {waited:,.0f} s for one"
    )
