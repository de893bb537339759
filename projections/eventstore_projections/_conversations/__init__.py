"""Conversations as frameworks keep them. Nothing here needs the framework that wrote one."""
