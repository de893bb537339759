"""One routine that copies a log, and its uses: compaction, backups, exports and imports."""
