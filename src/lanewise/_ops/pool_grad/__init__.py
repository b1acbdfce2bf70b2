"""The gradients of averages: avg_pool_grad and adaptive_avg_pool_grad."""
