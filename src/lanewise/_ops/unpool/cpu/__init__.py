"""CPU kernels for `max_unpool`, `max_unpool_grad`, `max_pool_grad` and `convert_indices`."""
