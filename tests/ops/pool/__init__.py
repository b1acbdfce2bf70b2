"""Pooling, `mode_pool` included."""
