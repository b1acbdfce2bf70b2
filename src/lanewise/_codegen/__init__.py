"""Sizing and loops that several operator families share."""
