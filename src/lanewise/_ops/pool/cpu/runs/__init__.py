"""Pooling kernels for windows that are contiguous in memory."""
