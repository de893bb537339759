"""A store in one SQLite file, plain or encrypted. Read ``storage`` first."""
