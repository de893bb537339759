"""State that has the type of a user's model: accumulators and settings."""
