"""``StateManager``: one front over keys, episodes and sessions, and its JSON files."""
