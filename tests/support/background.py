"""Waiting for what a store does in the background."""


def finish_tasks(store):
    """Wait for the sweeps that are due or under way."""
    for task in list(store._tasks):
        task.wait()
