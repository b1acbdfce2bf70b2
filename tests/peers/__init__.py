"""Other libraries give the same results, and their arrays reach us."""
