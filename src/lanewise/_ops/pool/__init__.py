"""Pooling: max_pool, min_pool, avg_pool, sum_pool, lp_pool, mode_pool, adaptive and global."""
