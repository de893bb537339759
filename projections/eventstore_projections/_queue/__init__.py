"""A queue of jobs for any number of workers."""
