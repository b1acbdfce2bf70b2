"""Expands small windows into their cells, for `max_unpool` and the pooling gradients."""
