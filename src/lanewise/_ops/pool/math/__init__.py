"""The arithmetic of pooling, on values of any lane count, for the CPU and the GPU."""
