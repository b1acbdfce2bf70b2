"""`pool_scans`: sliding sums and variances at a cost that does not depend on the window."""
