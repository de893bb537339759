"""Keys and episodes, and the ``StateManager`` in front of them."""
