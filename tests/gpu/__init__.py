"""Tests on a real GPU. They need only PyTorch, CuPy, JAX, pytest and tests/helpers."""
