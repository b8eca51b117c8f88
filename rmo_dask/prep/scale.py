"""The scale on which values are compared between samples."""

from typing import Any

import numpy as np

from rmo_dask.cube.schema import MIRNA


def scaled(values: Any, assay: str) -> Any:
    """log2(RPM + 1) for miRNA, and other values as they are."""
    values = values.astype(np.float32)
    return np.log2(values + np.float32(1)) if assay == MIRNA.name else values
