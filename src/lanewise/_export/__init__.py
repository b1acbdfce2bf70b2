"""Writes plans as a C header and an object file."""
