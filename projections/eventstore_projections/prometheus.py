"""A ``StateManager``'s statistics as Prometheus metrics."""

from __future__ import annotations

from collections.abc import Iterator

from eventstore import InvalidInputError, MissingExtraError
from eventstore_projections._manager.manager import StateManager

try:
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
    from prometheus_client.registry import Collector
except ImportError as error:
    raise MissingExtraError("Prometheus", "metrics") from error

__all__ = ["StateCollector"]

_GAUGES = {
    "total_keys": ("keys", "Keys that have a value."),
    "total_episodes": ("episodes", "Episodes that are not archived."),
    "total_checkpoints": ("checkpoints", "Checkpoints that are kept."),
    "checkpoints_last_hour": ("checkpoints_last_hour", "Checkpoints taken in the last hour."),
    "checkpoint_age_seconds": ("checkpoint_age_seconds", "The age of the newest checkpoint."),
    "head": ("head_offset", "The log's last offset."),
    "store_size_bytes": ("store_size_bytes", "The space that the store takes."),
    "memory_size_bytes": ("state_size_bytes", "The encoded size of the current values."),
    "cache_bytes": ("cache_size_bytes", "The memory that this process's cache holds."),
    "free_bytes": ("disk_free_bytes", "Free space on the store's disk."),
    "stale_readers": ("stale_readers", "Reads so old that they make the file grow."),
}
_QUANTILES = {"p50": "0.5", "p95": "0.95", "p99": "0.99", "max": "1"}


class StateCollector(Collector):
    """Give it to a registry: ``REGISTRY.register(StateCollector(state))``."""

    def __init__(self, state: StateManager, prefix: str = "eventstore") -> None:
        if not isinstance(state, StateManager):
            raise InvalidInputError("Give a StateManager. For an open store: StateManager(store).")
        self._state = state
        self._prefix = prefix

    def describe(self) -> Iterator[Metric]:
        """So that any registry refuses a second collector with the same prefix."""
        return self.collect()

    def collect(self) -> Iterator[Metric]:
        """Called by the registry at each scrape."""
        found, prefix = self._state.get_statistics(), self._prefix
        for key, (name, help) in _GAUGES.items():
            if found[key] is not None:
                yield GaugeMetricFamily(f"{prefix}_{name}", help, found[key])
        yield CounterMetricFamily(f"{prefix}_conflicts", "Refused appends.", found["conflicts"])

        name = f"{prefix}_commit_seconds"
        latency = Metric(name, "This process's commits, with the wait for the lock.", "summary")
        for rank, seconds in found["commit_seconds"].items():
            latency.add_sample(name, {"quantile": _QUANTILES[rank]}, seconds)
        latency.add_sample(f"{name}_count", {}, found["commits"])
        latency.add_sample(f"{name}_sum", {}, found["commit_seconds_total"])
        yield latency

        help = "How far a named consumer is behind the head."
        lag = GaugeMetricFamily(f"{prefix}_consumer_lag_events", help, labels=["consumer"])
        for consumer, events in found["consumer_lag"].items():
            lag.add_metric([consumer.encode(errors="backslashreplace").decode()], events)
        yield lag
