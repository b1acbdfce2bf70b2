"""GPU kernels for the activations."""
