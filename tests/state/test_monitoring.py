import subprocess
import sys

import pytest
import structlog
from prometheus_client import CollectorRegistry, generate_latest

from eventstore import InvalidInputError, VersionConflictError
from eventstore_projections import Retention, check_health
from eventstore_projections.prometheus import StateCollector
from support.cli import run, run_json


def failed(store, **limits):
    return [check.name for check in check_health(store, **limits).checks if not check.ok]


def test_each_check_can_fail(state, advance, tmp_path):
    store = state.store
    assert failed(store, max_checkpoint_age=0) == []
    assert failed(tmp_path / "none") == ["opens"]
    assert failed(store, min_free_bytes=2**60) == ["disk"]
    store.subscribe(consumer="mailer")
    state.save_state("k", 1)
    assert failed(store, max_lag=0) == ["consumers"]
    advance(100)
    assert failed(store, max_checkpoint_age=90) == ["checkpoint"]
    state.checkpoint()
    advance(100)
    assert failed(store, max_checkpoint_age=90) == []


def test_a_paused_read_is_stale_until_its_process_is_gone(store):
    code = """if 1:
        import eventstore, sys, time
        store = eventstore.open(sys.argv[1], readonly=True)
        store._log.read(lambda txn: (print(flush=True), time.sleep(300)))
    """
    command = [sys.executable, "-c", code, store.location]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as reader:
        try:
            reader.stdout.readline()
            assert failed(store) == []
            for _ in range(1001):
                store.append("s", "T")
            assert failed(store) == ["readers"]
        finally:
            reader.kill()
    assert failed(store) == []


def test_the_command_has_a_status_for_a_supervisor(location):
    assert "FAILED" in run(location, "health", status=1).stdout
    run(location, "set", "k", "1")
    assert run_json(location, "health")["ok"] is True
    run(location, "health", "--max-checkpoint-age", "0", status=1)


def test_statistics_reach_prometheus(state):
    registry = CollectorRegistry()
    registry.register(StateCollector(state))
    assert registry.get_sample_value("eventstore_commit_seconds_count") == 0
    state.save_state("k", "abc")
    state.store.subscribe(consumer='a"\n\ud800')
    state.checkpoint()
    with pytest.raises(VersionConflictError):
        state.store.append("s", "T", expected_version=5)
    expected = {"keys": 1, "state_size_bytes": 4, "conflicts_total": 1, "checkpoints_last_hour": 1}
    assert {name: registry.get_sample_value(f"eventstore_{name}") for name in expected} == expected
    assert registry.get_sample_value("eventstore_commit_seconds", {"quantile": "0.99"}) > 0
    assert rb'consumer_lag_events{consumer="a\"\n\\ud800"} 2.0' in generate_latest(registry)


def test_diagnostics_cover_upkeep_and_hold_nothing_stored(state, monkeypatch):
    monkeypatch.setattr("eventstore._log.metrics._SLOW_COMMIT_SECONDS", 0)
    with structlog.testing.capture_logs() as logs:
        for _ in range(2):
            state.save_state("secret", "secret", "secret")
        Retention(keep_versions=1).prune(state.store)
        state.checkpoint()
        state.erase_namespace("secret")
        state.store.compact()
    structlog.reset_defaults()
    expected = {"slow_commit", "pruned", "checkpoint_taken", "erased", "compacted"}
    assert expected <= {entry["event"] for entry in logs}
    assert "secret" not in repr(logs)


def test_a_mistaken_call_is_an_error_and_not_a_verdict(state):
    for wrong in (state, None):
        with pytest.raises(InvalidInputError, match="open store"):
            check_health(wrong)
    for name in ("max_lag", "min_free_bytes"):
        for limit in (None, "1", -1, float("nan")):
            with pytest.raises(InvalidInputError, match=name):
                check_health(state.store, **{name: limit})
    with pytest.raises(InvalidInputError, match="StateManager"):
        StateCollector(state.store)


def test_two_collectors_in_one_registry_need_two_prefixes(state):
    registry = CollectorRegistry()
    registry.register(StateCollector(state))
    with pytest.raises(ValueError, match="Duplicated"):
        registry.register(StateCollector(state))
    registry.register(StateCollector(state, prefix="other"))
    assert registry.get_sample_value("other_keys") == 0
