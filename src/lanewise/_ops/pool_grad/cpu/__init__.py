"""CPU kernels for `avg_pool_grad` and `adaptive_avg_pool_grad`."""
