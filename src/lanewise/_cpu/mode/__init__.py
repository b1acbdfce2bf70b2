"""The kernel for the commonest value of each window."""
