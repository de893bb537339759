"""What every kind builds on: its description, leases, deadlines, attribution and users' files."""
