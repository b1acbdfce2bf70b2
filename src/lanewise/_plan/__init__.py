"""The kernel registry, and plans: calls worked out once and run many times."""
