"""GPU kernels for `avg_pool_grad`. A generator's name is the one that a profiler shows."""
