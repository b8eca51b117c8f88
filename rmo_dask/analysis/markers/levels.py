"""The levels of the leading markers in the cube's tumours, for a heat map and box plots."""

import numpy as np
import pandas as pd
import xarray as xr

from rmo_dask.analysis.markers.ranking import Members
from rmo_dask.analysis.variable import levels_of
from rmo_dask.cube.schema import assay_of
from rmo_dask.prep.blocks import take_features
from rmo_dask.runtime.execution import compute

BOX_COLUMNS = ("feature", "label", "samples", "low", "q1", "median", "q3", "high")

_FEATURES = 64  # about as many as a page can name
_SAMPLES = 900


def gathered(cube: xr.Dataset, features: pd.Series | pd.Index) -> pd.DataFrame:
    """Samples × those of a few `features` that the cube has."""
    ids = cube.get_index(assay_of(cube).dim)
    held = pd.Index(features).unique().intersection(ids, sort=False)
    if held.empty:
        return pd.DataFrame(index=cube.get_index("sample"))
    (values,) = compute(
        take_features(levels_of(cube), ids.get_indexer(held)), what="Reading markers"
    )
    return pd.DataFrame(values, cube.get_index("sample"), held)


def marker_levels(
    cube: xr.Dataset, markers: pd.DataFrame, members: Members
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Evenly spaced tumours of each label × the leading markers, and the boxes of all tumours."""
    measured = markers.dropna(subset="mean")
    if measured.empty:  # the cube's labels are not the model's
        measured = markers.dropna(subset="mean_elsewhere")
    each = int(np.clip(_FEATURES // max(measured["class"].nunique(), 1), 2, 15))
    values = gathered(cube, measured.groupby("class").head(each)["feature"])
    if values.empty:
        return pd.DataFrame(columns=["sample", "label"]), pd.DataFrame(columns=BOX_COLUMNS)
    shown, boxes = [], []
    for label, rows in members.items():
        own = values.iloc[rows]
        spaced = np.linspace(0, len(own) - 1, min(len(own), max(_SAMPLES // len(members), 5)))
        shown.append(own.iloc[spaced.round().astype(int)].assign(label=label))
        boxes.append(_boxes(own).assign(label=label))
    levels = pd.concat(shown).reset_index()[["sample", "label", *values.columns]]
    return levels, pd.concat(boxes, ignore_index=True)[list(BOX_COLUMNS)]


def _boxes(values: pd.DataFrame) -> pd.DataFrame:
    """Tukey's: a whisker ends at the last value within 1.5 box heights of the box."""
    q1, median, q3 = (row for _, row in values.quantile([0.25, 0.5, 0.75]).iterrows())
    reach = 1.5 * (q3 - q1)
    inside = values.where((values >= q1 - reach) & (values <= q3 + reach))
    cells = [values.count(), inside.min(), q1, median, q3, inside.max()]
    table = pd.concat(cells, axis=1, keys=BOX_COLUMNS[2:])
    return table[table["samples"] > 0].rename_axis("feature").reset_index()
