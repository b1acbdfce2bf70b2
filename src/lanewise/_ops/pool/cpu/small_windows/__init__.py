"""Pooling kernels that unroll a whole small window."""
