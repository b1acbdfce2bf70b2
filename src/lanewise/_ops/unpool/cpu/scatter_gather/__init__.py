"""Kernels that read indices: scatters, the gather, and conversion between index spaces."""
