"""Which of a cube's features a search may use."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rmo_dask.cube.schema import AUTOSOMES, METHYLATION, assay_of
from rmo_dask.runtime.errors import InputError

if TYPE_CHECKING:
    import xarray as xr


def searchable(cube: "xr.Dataset") -> np.ndarray:
    """The autosomal probes, because X and Y would tell the patient's sex; or every miRNA."""
    assay = assay_of(cube)
    if assay is not METHYLATION:
        return np.ones(cube.sizes[assay.dim], bool)
    chromosomes = pd.Index(cube["chromosome"].to_numpy() if "chromosome" in cube.coords else [""])
    if (chromosomes == "").all():
        raise InputError(
            "No annotation places these probes, and a search needs their chromosomes to leave out "
            "X and Y. Run the same `rmo ingest` again with --annotation FILE, or with the pinned "
            "annotation at hand (from the network, or in RMO_DATA_DIR)."
        )
    return chromosomes.isin(AUTOSOMES)
