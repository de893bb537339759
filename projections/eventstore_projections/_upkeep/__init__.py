"""Work across all kinds: retention, erasure, usage, health and replay."""
