"""Tests of prelu."""
