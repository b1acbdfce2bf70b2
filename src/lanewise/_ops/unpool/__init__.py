"""The operators that read indices: max_unpool, max_unpool_grad, max_pool_grad, convert_indices."""
