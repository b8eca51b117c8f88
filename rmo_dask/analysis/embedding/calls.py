"""The calls of several methods side by side, and where they disagree."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from rmo_dask.cube.schema import NO_CALL
from rmo_dask.models.base import Model
from rmo_dask.runtime.errors import InputError


def call_columns(
    cube: xr.Dataset, models: Mapping[str, Model], predictions: pd.DataFrame | None
) -> pd.DataFrame:
    """By sample: `call_<name>` for each model and each method in `predictions`, and `disagree`.

    Methods disagree on a sample if their best labels differ and at least one of them calls it.
    """
    samples = cube.get_index("sample")
    tables = {} if predictions is None else _by_method(predictions, samples)
    if twice := tables.keys() & models.keys():
        raise InputError(f"{min(twice)} names both a model and a method in the predictions.")
    tables |= {name: model.predict(cube) for name, model in models.items()}
    calls, bests = (
        pd.DataFrame({name: t.set_index("sample")[cells] for name, t in tables.items()}, samples)
        for cells in ("call", "best")
    )
    called = (calls.notna() & (calls != NO_CALL)).any(axis=1)
    differ = bests.mask(bests == "", np.nan).nunique(axis=1) > 1
    return calls.fillna("").add_prefix("call_").assign(disagree=called & differ)


def _by_method(predictions: pd.DataFrame, samples: pd.Index) -> dict[str, pd.DataFrame]:
    if absent := [name for name in ("sample", "call", "best") if name not in predictions]:
        raise InputError(
            f"The predictions have no column {absent[0]}. Give the table that `rmo predict` or "
            "`rmo validate` wrote."
        )
    if not predictions["sample"].isin(samples).any():
        raise InputError("The predictions are of none of these samples.")
    table = predictions if "method" in predictions else predictions.assign(method="predicted")
    if len(twice := table["sample"][table.duplicated(["method", "sample"])]):
        raise InputError(f"The predictions hold {twice.iloc[0]} twice for one method.")
    return {str(name): rows for name, rows in table.groupby("method", sort=False)}
