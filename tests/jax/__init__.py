"""`lanewise.jax`."""
