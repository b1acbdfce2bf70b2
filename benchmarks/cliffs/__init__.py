"""Calls that may be far slower than their neighbours."""
