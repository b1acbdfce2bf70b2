"""Shared parts of the GPU kernels. `buffers` and the sizing modules run when a call is bound."""
