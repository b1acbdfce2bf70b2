"""The kernel for the gradients of averages."""
