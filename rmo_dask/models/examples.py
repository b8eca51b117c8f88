"""The training samples from which a method learns when to withhold a call."""

from collections.abc import Iterable, Mapping, Sequence

import dask.array as da
import numpy as np
import xarray as xr

from rmo_dask.cube.samples import is_normal, sample_table
from rmo_dask.cube.schema import values_of
from rmo_dask.models.normals import Normals
from rmo_dask.prep.blocks import take_features
from rmo_dask.runtime.execution import compute

MOST_SAMPLES = 100  # of a class or tissue


def gather(cube: xr.Dataset, groups: Iterable[np.ndarray], columns: np.ndarray) -> list[np.ndarray]:
    """Each group's values at `columns`, for up to MOST_SAMPLES that are spread evenly over it."""
    drawn = [
        rows[np.linspace(0, len(rows) - 1, min(len(rows), MOST_SAMPLES)).astype(int)]
        for rows in groups
    ]
    wanted = np.unique(np.concatenate(drawn))
    narrow = take_features(da.asarray(values_of(cube).data), columns)
    (values,) = compute(narrow[wanted], what="Reading examples")
    return [values[np.searchsorted(wanted, rows)] for rows in drawn]


def normals_in(cube: xr.Dataset, selection: np.ndarray) -> list[np.ndarray]:
    """The positions of a selection's normals, for each label."""
    samples = sample_table(cube).iloc[selection]
    normal = is_normal(samples)
    labels = samples["label"].to_numpy()
    return [selection[normal & (labels == label)] for label in np.unique(labels[normal])]


def learn_normals(
    cube: xr.Dataset,
    members: Mapping[str, np.ndarray],
    tissues: Sequence[np.ndarray],
    columns: np.ndarray,
) -> Normals | None:
    """The check against normal `tissues`, on the cube's `columns`. None without usable normals."""
    if not tissues or not len(columns):
        return None
    values = gather(cube, [*(members[label] for label in sorted(members)), *tissues], columns)
    return Normals.fit(columns, values[: len(members)], values[len(members) :])
