"""The rest of an agent's state: accumulators, the cache, the work queue and settings."""
