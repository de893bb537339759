"""Which backend a trial is on. Variables say so, and thus reach every process of the trial."""

import os

KEY = "5e" * 32


def variables_for(backend):
    key = {"EVENTSTORE_KEY": KEY} if backend == "encrypted" else {}
    return {"TRIAL_SCHEME": "" if backend == "lmdb" else "sqlite:///", **key}


def place(path):
    return f"{os.environ.get('TRIAL_SCHEME', '')}{path}"
