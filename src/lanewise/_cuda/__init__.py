"""Kernels for NVIDIA GPUs. These modules size them; `generators` is imported only to compile."""
