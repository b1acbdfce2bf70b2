"""The operator families. Each lists its `KERNELS` in `kernels.py`."""
