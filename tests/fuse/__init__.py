"""Tests of `fuse`."""
