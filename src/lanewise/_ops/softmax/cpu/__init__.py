"""CPU kernels for the softmaxes."""
