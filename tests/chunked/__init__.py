"""Dask, xarray and pyramids."""
