"""The embedded backend: a folder that holds an LMDB database."""
