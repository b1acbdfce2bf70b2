"""GPU kernels for the softmaxes."""
