"""Compiling, the cache, loading and threads."""
