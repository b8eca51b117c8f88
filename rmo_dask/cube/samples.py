"""A cube's sample columns, and which samples a method may learn from."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rmo_dask.cube.schema import NORMAL, NUMBER_COLUMNS, QC_FAILURE, TEXT_COLUMNS, TUMOUR, as_cube

if TYPE_CHECKING:
    import xarray as xr


def sample_table(cube: "xr.Dataset") -> pd.DataFrame:
    """The coordinates on `sample`, indexed by sample name, with every standard column."""
    columns = {
        name: coordinate.to_numpy()
        for name, coordinate in as_cube(cube).coords.items()
        if coordinate.dims == ("sample",) and name != "sample"
    }
    return with_standard_columns(pd.DataFrame(columns, index=cube.get_index("sample")))


def with_standard_columns(samples: pd.DataFrame) -> pd.DataFrame:
    """Add the standard columns that are absent, and give unknown cells their default."""
    table = samples.rename_axis("sample").copy()
    for name in (*TEXT_COLUMNS, QC_FAILURE):
        table[name] = (
            table[name].astype("string").fillna("").astype(object) if name in table else ""
        )
    for name in NUMBER_COLUMNS:
        if name not in table:
            table[name] = np.nan
    table["sample_type"] = table["sample_type"].where(table["sample_type"] != "", TUMOUR)
    return table


def patients_of(samples: pd.DataFrame) -> pd.Series:
    """Each sample's patient. A sample with none named is its own."""
    return samples["patient"].where(samples["patient"] != "", samples.index.astype(str))


def is_sound(samples: pd.DataFrame) -> np.ndarray:
    """The samples that did not fail quality control."""
    return (samples[QC_FAILURE] == "").to_numpy()


def is_normal(samples: pd.DataFrame) -> np.ndarray:
    """Sound normal tissue."""
    return is_sound(samples) & (samples["sample_type"] == NORMAL).to_numpy()


def is_example(samples: pd.DataFrame) -> np.ndarray:
    """Sound, labelled tumours and metastases: the examples of a class."""
    labelled = (samples["label"] != "") & (samples["sample_type"] != NORMAL)
    return is_sound(samples) & labelled.to_numpy()
