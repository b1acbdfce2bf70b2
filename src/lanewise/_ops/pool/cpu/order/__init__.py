"""CPU kernels for `median_pool` and `mode_pool`, which compare, count or sort a window's cells."""
