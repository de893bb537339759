"""The ledger: ``PROGRESS.md`` and ``STATE.json``."""
