"""Checking a log, and mending what can be derived."""
