"""`lanewise.torch`."""
