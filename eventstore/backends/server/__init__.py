"""Logs on a database server: what all servers share, and a driver for each."""
