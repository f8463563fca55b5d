"""Runs plans: compilation and its caches, memory, threads, and the call path from Python."""
