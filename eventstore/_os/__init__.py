"""All that differs by platform, and all state of the process: forks, exit and threads."""
