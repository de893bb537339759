"""Trials that harm a store and check what is left. Each is seeded, and returns its counts."""
