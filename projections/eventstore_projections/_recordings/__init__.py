"""Recordings: a program's calls, kept so that it can be resumed, replayed and forked."""
