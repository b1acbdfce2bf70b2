"""Kernels for concat and split. Each moves bytes between a whole array and its pieces."""
