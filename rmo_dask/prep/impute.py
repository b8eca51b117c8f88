"""k-nearest-neighbour imputation, as R's impute.knn defines it: the neighbours are probes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from dask import delayed

from rmo_dask.prep.blocks import count_gaps, whole_samples
from rmo_dask.prep.gaps import fill_sample
from rmo_dask.prep.neighbours import EXACT_PROBES, find_neighbours
from rmo_dask.runtime.errors import InputError
from rmo_dask.runtime.execution import compute

NEIGHBOURS = 10
_MOST_MISSING = 0.5  # a probe past this gets the sample's mean, and is no one's neighbour


@dataclass(frozen=True)
class Imputer:
    """What a set of samples says about its gaps."""

    neighbours: np.ndarray  # probes × k, -1 for none
    averaged: np.ndarray  # the probes that make up a sample's mean
    filled: np.ndarray  # the probes whose gaps are filled

    def fill(self, sample: np.ndarray) -> None:
        """Fill one sample in place."""
        missing = np.isnan(sample)
        observed = sample[self.averaged & ~missing]
        mean = observed.mean(dtype=np.float64) if len(observed) else np.nan
        fill_sample(sample, self.neighbours, np.flatnonzero(missing & self.filled), mean)


def impute_knn(values: Any, *, k: int = NEIGHBOURS, exact_probes: int = EXACT_PROBES) -> da.Array:
    """`values` (samples × probes) with each gap the mean of the probe's k nearest probes.

    The neighbours are found now and the filling is lazy. Up to `exact_probes` probes the search
    is exact; past that, it stays within groups of similar probes.
    """
    if k < 1:
        raise InputError(f"Imputation needs at least one neighbour, and k is {k}.")
    values = da.asarray(values)
    (gaps,) = compute(count_gaps(values), what="Counting missing values")
    if not gaps.any():
        return values
    candidates = gaps <= _MOST_MISSING * len(values)
    if not candidates.any():
        raise InputError("Every probe is missing in over half the samples, so none can be imputed.")
    table = find_neighbours(values, candidates, gaps > 0, k, exact_probes)
    (neighbours,) = compute(table, what="Finding neighbouring probes")
    imputer = Imputer(neighbours, candidates, np.ones_like(candidates))
    return fill_gaps(values, np.zeros(len(values), int), {0: imputer})


def fill_gaps(values: da.Array, owners: np.ndarray, imputers: Mapping[int, Imputer]) -> da.Array:
    """Fill each sample with the imputer that `owners` names for it, if there is one."""
    blocks = whole_samples(values)
    return da.blockwise(
        *(_fill_block, "sp", blocks, "sp", da.from_array(owners, (blocks.chunks[0],)), "s"),
        imputers=delayed(dict(imputers), traverse=False),
        meta=np.empty((0, 0), values.dtype),
    )


def _fill_block(
    block: np.ndarray, owners: np.ndarray, imputers: Mapping[int, Imputer]
) -> np.ndarray:
    filled = np.array(block, order="C")
    for sample, owner in zip(filled, owners, strict=True):
        if owner in imputers:
            imputers[owner].fill(sample)
    return filled
