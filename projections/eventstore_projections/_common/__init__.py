"""What the projections share: attribution, deadlines, the lease, and reading users' files."""
