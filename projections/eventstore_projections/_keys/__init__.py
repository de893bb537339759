"""Values by namespace and key: their history, and restoring them."""
