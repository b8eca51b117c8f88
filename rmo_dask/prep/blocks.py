"""The shapes of block that preparation works on."""

import dask.array as da
import numpy as np

_BLOCK_VALUES = 8_000_000
_BLOCK_SAMPLES = 512


def whole_samples(values: da.Array) -> da.Array:
    """`values` (samples × features) with one chunk along the features."""
    height = int(np.clip(_BLOCK_VALUES // max(values.shape[1], 1), 1, _BLOCK_SAMPLES))
    return values.rechunk((height, -1))


def whole_features(values: da.Array) -> da.Array:
    """`values` with one chunk along the samples."""
    return values.rechunk((-1, max(_BLOCK_VALUES // max(len(values), 1), 1)))


def take_features(values: da.Array, positions: np.ndarray) -> da.Array:
    """`values[:, positions]` in blocks of whole samples, in one task a block."""
    blocks = whole_samples(values)
    if np.array_equal(positions, np.arange(values.shape[1])):
        return blocks
    return da.blockwise(
        *(np.take, "sf", blocks, "sp", da.from_array(positions, chunks=-1), "f"),
        axis=1,
        concatenate=True,
        meta=np.empty((0, 0), values.dtype),
    )


def count_gaps(values: da.Array) -> da.Array:
    """For each feature, the samples that lack it."""
    return da.isnan(values).sum(axis=0, dtype=np.int32)
