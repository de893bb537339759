"""A cache whose entries expire, and are computed once."""
