"""The body that each GPU thread runs. A module is named as its kernel is in a profiler."""
