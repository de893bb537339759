"""Long-term memories. ``langgraph`` has the store that writes them."""
