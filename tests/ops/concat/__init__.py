"""`concat` and `split`."""
