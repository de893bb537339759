"""Sessions, and the ledger's two files."""
