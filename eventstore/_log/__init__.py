"""Reading the log, appending to it and following it."""
