"""CPU kernels: how each is chosen and tiled, and a generator per strategy."""
