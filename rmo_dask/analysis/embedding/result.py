"""An embedding, as tidy tables."""

from dataclasses import dataclass

import pandas as pd

from rmo_dask.analysis.findings import Findings


@dataclass(frozen=True, eq=False, repr=False)
class Embedding(Findings):
    methods: tuple[str, ...]
    colours: tuple[str, ...]  # the columns of `samples` that the plots are coloured by
    # sample, <method>_1, <method>_2, coverage, call_<name> for each model, disagree, its columns
    samples: pd.DataFrame
    features: pd.DataFrame  # feature
    left_out: pd.DataFrame  # sample, reason

    def __str__(self) -> str:
        marked = self.samples["disagree"].sum()
        return self.design + (f"\nThe methods disagree on {marked:,} of them." if marked else "")
