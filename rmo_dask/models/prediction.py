"""The prediction table, and the no-call rules that every method shares."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rmo_dask.cube.batch import Batch, aligned
from rmo_dask.cube.mirnas import is_mature, lists_all_reads, with_unlisted_zeros
from rmo_dask.cube.samples import sample_table, with_standard_columns
from rmo_dask.cube.schema import (
    DEPTH,
    MIRNA,
    NO_CALL,
    NORMAL,
    QC_FAILURE,
    Assay,
    assay_of,
    values_of,
)
from rmo_dask.models.base import Evidence, Model
from rmo_dask.runtime.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

COLUMNS = ("sample", "call", "best", "score", "coverage", "reason")
MARKED_NORMAL = "the sample is marked as normal tissue"

_DECIMALS = 6
_MOST_SAMPLES = 512  # in one task
_MOST_VALUES = 16_000_000


def predict(model: Model, samples: "xr.Dataset | Batch") -> pd.DataFrame:
    """One row a sample, in input order. A lazy cube is scored blockwise, on the workers."""
    if isinstance(samples, Batch):
        check_assay(model, samples.assay, samples.features, samples.source)
        scores = model.score(*_aligned(model, samples))
        return _with_calls(scores, with_standard_columns(samples.samples))
    assay = assay_of(samples)
    if "sample" not in samples.dims:
        samples = samples.expand_dims("sample")
    check_assay(model, assay, samples.get_index(assay.dim))
    table = sample_table(samples)
    if lists_all_reads(table).any():  # a precursor that no sample lists is not in the cube at all
        wanted = values_of(samples).reindex({assay.dim: model.features.to_numpy()})
        filled = with_unlisted_zeros(wanted.data, table, model.features)
        samples = wanted.copy(data=filled).to_dataset()
    return _with_calls(_score_cube(model, samples), table)


def as_written(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Prediction tables as one, rounded as the command and the server give it."""
    return pd.concat(tables, ignore_index=True).round(_DECIMALS)


def explain(model: Model, batch: Batch, row: int = 0) -> Evidence:
    """The evidence for one sample of a batch."""
    values, depth = _aligned(model, batch, slice(row, row + 1))
    return model.evidence(values[0], None if depth is None else depth[0])


def check_assay(model: Model, assay: Assay, features: pd.Index, source: str = "") -> None:
    """Refuse measurements of another kind than the model was trained on."""
    subject = source or "The input"
    if assay.name != model.card.assay:
        raise InputError(
            f"{subject} holds {assay.name} values, but the model is for {model.card.assay}. "
            f"Name a {assay.name} model with --model; `rmo train` makes one."
        )
    if not features.is_unique:
        raise InputError(f"{subject} names {features[features.duplicated()][0]} more than once.")
    if assay == MIRNA and len(features):
        found, wanted = _mirna_kind(features), _mirna_kind(model.features)
        if found != wanted:
            raise InputError(
                f"{subject} holds {found} miRNA ids, such as {features[0]}, but the model was "
                f"trained on {wanted} ids, such as {model.features[0]}. Their values are not "
                f"comparable: supply {wanted} miRNAs, or train a model on {found} ones."
            )


def _mirna_kind(ids: pd.Index) -> str:
    # By majority, because a few miRNAs have the same name in both forms.
    return "mature" if is_mature(ids).mean() > 0.5 else "precursor"


def _aligned(
    model: Model, batch: Batch, rows: slice = slice(None)
) -> tuple[np.ndarray, np.ndarray | None]:
    def align(values: np.ndarray) -> np.ndarray:
        part = Batch(batch.assay, values[rows], batch.features, batch.samples.iloc[rows])
        return part.aligned(model.features)

    return align(batch.values), align(batch.layers[DEPTH]) if DEPTH in batch.layers else None


def _score_cube(model: Model, cube: "xr.Dataset") -> pd.DataFrame:
    import dask
    import dask.array as da

    from rmo_dask.runtime.execution import compute, current_client

    values = values_of(cube)
    positions = cube.get_index(values.dims[1]).get_indexer(model.features)
    read = np.sort(positions[positions >= 0])
    if not len(read) or not len(values):
        return model.score(np.full((len(values), len(positions)), np.nan, np.float32))
    columns = np.where(positions >= 0, np.searchsorted(read, positions), -1)
    height = int(np.clip(_MOST_VALUES // len(positions), 1, _MOST_SAMPLES))
    layers = [values, *([cube[DEPTH].transpose(*values.dims)] if DEPTH in cube else [])]
    starts = range(0, len(values), height)
    if not any(layer.chunks for layer in layers):
        blocks = ([layer.data[at : at + height, read] for layer in layers] for at in starts)
        return pd.concat([_score_block(model, columns, *block) for block in blocks])
    lazy = [
        da.asarray(layer.data)[:, read].rechunk((height, -1)).to_delayed().ravel()
        for layer in layers
    ]
    shared = dask.delayed(model, traverse=False), dask.delayed(columns)
    tasks = [dask.delayed(_score_block)(*shared, *block) for block in zip(*lazy, strict=True)]
    # The model travels in the graph, once, so that it survives the loss of any worker.
    roomy = {"distributed.admin.large-graph-warning-threshold": "4 GiB"}
    with dask.config.set(roomy if current_client() else {}):
        return pd.concat(compute(*tasks, what="Predicting"))


def _score_block(model: Model, columns: np.ndarray, *layers: np.ndarray) -> pd.DataFrame:
    """Score values, then perhaps depths. `columns` places the model's features, or is -1."""
    return model.score(*(aligned(layer, columns) for layer in layers))


def _with_calls(scores: pd.DataFrame, samples: pd.DataFrame) -> pd.DataFrame:
    failure = samples[QC_FAILURE].to_numpy(object)
    reason = np.select(
        [failure != "", samples["sample_type"].to_numpy() == NORMAL],
        ["failed quality control: " + failure, MARKED_NORMAL],
        scores["reason"].to_numpy(object),
    )
    table = scores.reset_index(drop=True).assign(
        sample=samples.index.to_numpy(object),
        call=np.where(reason == "", scores["best"].to_numpy(object), NO_CALL),
        reason=reason,
    )
    return table[[*COLUMNS, *(name for name in scores if name not in COLUMNS)]]
