"""Long-term memories. None of this needs LangGraph; ``langgraph`` has the store that it calls."""
