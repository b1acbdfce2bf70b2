"""GPU kernels for the poolings. A generator's name is the one that a profiler shows."""
