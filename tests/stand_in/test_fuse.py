"""Fused functions, on the stand-in for a GPU."""

from tests.gpu.test_fuse import *  # noqa: F403
