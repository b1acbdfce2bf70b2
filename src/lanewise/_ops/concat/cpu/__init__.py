"""CPU kernels for `concat` and `split`, which move bytes between a whole array and its pieces."""
