"""Exporting plans as C."""
