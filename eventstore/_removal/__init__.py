"""Erasing and pruning events, together with all that was derived from them."""
