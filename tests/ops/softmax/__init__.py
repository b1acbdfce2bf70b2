"""Tests of the softmaxes."""
