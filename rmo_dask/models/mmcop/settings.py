"""What `--set` can change in MMCOP."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from rmo_dask.models.mmcop.mrmd import Distance, Scaling


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    reduction: Literal["none", "mrmd", "pca"] = Field("none", description="The second level.")
    different_fdr: float = Field(
        0.01, gt=0, le=1, description="The largest FDR at which two tissues differ."
    )
    same_fdr: float = Field(
        0.5, ge=0, le=1, description="The least FDR at which a tumour is like its normal tissue."
    )
    distance: Distance = Field("euclidean", description="MRMD's distance.")
    scaling: Scaling = Field("unit", description="How MRMD weighs distance against relevance.")
    most_features: int = Field(
        160, ge=1, le=10_000, description="The most features or components for one tissue."
    )
    inner_folds: int = Field(
        3, ge=2, le=20, description="Folds for the dimension search and for calibration."
    )
    trees: int = Field(100, ge=1, le=10_000, description="Trees in each tissue's forest.")
    threshold: float = Field(0.9, ge=0, le=1, description="The least probability for a call.")
    min_coverage: float = Field(
        0.7, gt=0, le=1, description="The least share of the model's features for a call."
    )
    seed: int = Field(0, ge=0, lt=2**32)
