"""The operator's views across all projections: search, replay, usage, retention, health."""
