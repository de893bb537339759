"""One implementation of each method for both threads and asyncio."""
