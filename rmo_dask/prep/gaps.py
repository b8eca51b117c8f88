"""Filling a sample's gaps from a table of neighbouring probes. It needs no other sample."""

import numpy as np


def fill_sample(
    sample: np.ndarray, neighbours: np.ndarray, gaps: np.ndarray, fallback: np.ndarray | float
) -> None:
    """Give each of `gaps`, in place, the mean of its observed neighbours, or else `fallback`."""
    positions = neighbours[gaps]
    near = sample[positions]
    seen = (positions >= 0) & ~np.isnan(near)
    counts = seen.sum(axis=1)
    totals = np.where(seen, near, 0).sum(axis=1, dtype=np.float64)
    sample[gaps] = np.where(counts > 0, totals / np.maximum(counts, 1), fallback)
