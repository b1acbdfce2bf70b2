"""GPU kernels for `concat` and `split`. A generator's name is the one that a profiler shows."""
