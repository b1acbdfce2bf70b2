"""Access to the caller's arrays: NumPy views, DLPack, GPU pointers, and tests for overlap."""
