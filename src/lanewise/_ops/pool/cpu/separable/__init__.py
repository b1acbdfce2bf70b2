"""Pooling kernels that reduce one axis at a time."""
