"""Pooling on the CPU. The modules here choose and size a kernel; `generators` write it."""
