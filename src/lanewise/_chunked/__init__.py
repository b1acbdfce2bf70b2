"""Runs operations over Dask's chunks, and keeps xarray's labels. Imported only on demand."""
