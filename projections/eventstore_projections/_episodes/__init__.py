"""Episodes and introspection records."""
