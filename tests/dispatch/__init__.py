"""Plans, the registry, and the way from a call to its kernel."""
