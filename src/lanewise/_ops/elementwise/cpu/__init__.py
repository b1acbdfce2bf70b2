"""The kernel that applies an activation to each element."""
