"""`prelu` and its gradient."""
