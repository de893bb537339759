"""What is derived from the log, and can be rebuilt from it: folds, indexes and checkpoints."""
