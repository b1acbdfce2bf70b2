"""Time lanewise against its peers and the memory floor: run `python -m benchmarks`."""
