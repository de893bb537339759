"""Bytes in and out, with no I/O. ``docs/format.md`` describes what these modules write."""
