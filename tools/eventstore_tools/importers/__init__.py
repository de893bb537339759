"""Importers for files that other programs wrote."""
