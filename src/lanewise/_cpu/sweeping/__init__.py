"""The kernel for the gradient of any maximum whose indices sweep their planes."""
