"""Compiles, caches, loads and launches native code. It knows no operator."""
