"""Telling array types apart by which probes have intensities, whatever a sheet calls them."""

import dask.array as da
import numpy as np
import xarray as xr

from rmo_dask.analysis.copy_number.panel import is_measured
from rmo_dask.cube.schema import INTENSITY, METHYLATION, assay_of
from rmo_dask.runtime.errors import InputError
from rmo_dask.runtime.execution import compute

SAME_ARRAY = 0.75  # EPIC and EPICv2, the closest two, overlap by about 0.67
NEEDS_INTENSITIES = (
    "Copy number shows in a probe's total signal, methylated + unmethylated, and a beta is a ratio "
    "in which that total cancels. Ingest the IDAT files, or a table of methylated and unmethylated "
    "signals."
)
_SURVEYED = 8192  # probes


def intensities(cube: xr.Dataset, whose: str) -> da.Array:
    """Samples × probes, in blocks of whole samples."""
    if (assay := assay_of(cube)) != METHYLATION:
        raise InputError(
            f"{whose} are {assay.name} values. Copy number needs methylation arrays' intensities."
        )
    if INTENSITY not in cube:
        raise InputError(f"{whose} have only betas. {NEEDS_INTENSITIES}")
    values = cube[INTENSITY].transpose("sample", METHYLATION.dim).data
    if isinstance(values, da.Array):
        return values if values.numblocks[1] == 1 else values.rechunk(("auto", -1))
    return da.from_array(values, ("auto", -1), name=False)


def overlap(masks: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The probes in both, as a share of those in either."""
    both, either = (np.count_nonzero(m, axis=-1) for m in (masks & mask, masks | mask))
    return both / np.maximum(either, 1)


def array_types(values: da.Array, rows: np.ndarray) -> list[np.ndarray]:
    """Those of `rows` that have intensities, in groups that have much the same probes."""
    if not len(rows):
        return []
    surveyed = np.sort(np.random.default_rng(0).permutation(values.shape[1])[:_SURVEYED])
    lazy = values.map_blocks(
        _survey, surveyed, chunks=(values.chunks[0], len(surveyed)), dtype=bool
    )
    (masks,) = compute(lazy[rows], what="Finding intensities")
    counts = masks.sum(axis=1)
    groups, waiting = [], np.flatnonzero(counts)
    while len(waiting):
        alike = overlap(masks[waiting], masks[waiting[counts[waiting].argmax()]]) >= SAME_ARRAY
        groups.append(rows[waiting[alike]])
        waiting = waiting[~alike]
    return groups


def _survey(block: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return is_measured(block.take(columns, axis=1))
