"""Reversal pairs between two labelled classes of a cube."""

import logging
from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from rmo_dask.cube.samples import is_example, sample_table
from rmo_dask.cube.schema import assay_of, values_of
from rmo_dask.pairs.ranked import rank_groups
from rmo_dask.pairs.search import check_threshold, stream_reversals
from rmo_dask.pairs.usable import searchable
from rmo_dask.runtime.errors import InputError, unknown

log = logging.getLogger(__name__)


def reversal_pairs(cube: xr.Dataset, a: str, b: str, threshold: float = 0.95) -> pd.DataFrame:
    """The pairs whose order is stable in the tumours labelled `a`, and reversed in those of `b`.

    `higher` is strictly above `lower` in more than `threshold` of `a`, and strictly below in more
    than that of `b`. Those shares are the columns `support_<a>` and `support_<b>`. The search uses
    the autosomal probes observed in at least 80% of each class.
    """
    pairs = pd.concat(reversal_tables(cube, a, b, threshold), ignore_index=True)
    return pairs.astype({"higher": object, "lower": object})


def reversal_tables(cube: xr.Dataset, a: str, b: str, threshold: float) -> Iterator[pd.DataFrame]:
    """The same pairs, in one or more tables that each fit in memory, with ids as categories."""
    check_threshold(threshold)
    if a == b:
        raise InputError(f'Name two different classes; found "{a}" twice.')
    samples = sample_table(cube)
    labels = samples["label"].where(is_example(samples))
    for label in (a, b):
        if not (labels == label).any():
            raise unknown("class of tumours", label, sorted(labels.dropna().unique()))
    groups = {label: np.flatnonzero(labels == label) for label in (a, b)}
    usable, assay = searchable(cube), assay_of(cube)
    log.info(
        f"Searching {usable.sum():,} {assay.features} in {len(groups[a]):,} {a} "
        f"and {len(groups[b]):,} {b} tumours."
    )
    ranked = rank_groups(values_of(cube).data, groups, [(a, b)], usable)
    ids = pd.CategoricalDtype(cube.get_index(assay.dim))
    for table in stream_reversals(ranked, (a, b), threshold):
        named = {
            role: pd.Categorical.from_codes(table[role], dtype=ids) for role in ("higher", "lower")
        }
        supports = {f"support_{a}": table["support_a"], f"support_{b}": table["support_b"]}
        yield pd.DataFrame(named | supports, copy=False)
