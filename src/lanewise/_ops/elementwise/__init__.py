"""The activations and their gradients."""
