"""`index_sweep`: `max_pool_grad` for indices that advance steadily through their plane."""
