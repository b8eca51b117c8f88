"""The pair engine: kernels on arrays, Dask graphs over tiles, labelled functions."""
