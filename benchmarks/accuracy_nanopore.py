"""The published model's calls on real 27K tumours, resampled as reads and read as bedMethyl."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import DATA
from rmo_dask.cube.schema import NO_CALL, NORMAL
from rmo_dask.models.load import load_model
from rmo_dask.models.prediction import predict
from rmo_dask.readers.files import read_files
from rmo_dask.readers.options import ReadOptions
from rmo_dask.sources.arrays import ARRAYS, pinned_manifest
from tests.scanner import resample_as_reads, write_pileup


def nanopore_calls(
    data: Path, scratch: Path, depths: Sequence[float], every: int = 1
) -> pd.DataFrame:
    """The label and call of every `every`th tumour, at each depth."""
    model, rng = load_model("published"), np.random.default_rng(0)
    sites, options = scratch / "sites.csv", ReadOptions(samples=data / "arrays.tsv")
    annotation = pinned_manifest(ARRAYS[0])
    annotation.rename(columns={"position": "start"}).to_csv(sites)
    tumours = [
        (sample.label, pd.Series(values, batch.features))
        for batch in read_files([data / "arrays"], options)
        for sample, values in zip(batch.samples.itertuples(), batch.values, strict=True)
        if sample.sample_type != NORMAL
    ]
    rows = []
    for label, betas in tumours[::every]:
        for depth in depths:
            file = write_pileup(resample_as_reads(betas, annotation, depth, rng), scratch / "s.bed")
            (batch,) = read_files([file], ReadOptions(annotation=sites))
            rows.append((depth, label, predict(model, batch)["call"].item()))
    return pd.DataFrame(rows, columns=["depth", "label", "call"])


def main() -> None:
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        calls = nanopore_calls(DATA, Path(scratch), (1, 2, 3, 5, 10, 20, 30))
    print("| Depth | Called rightly | Called wrongly | Kidneys called |\n|---|---|---|---|")
    for depth, rows in calls.groupby("depth"):
        kidney, called = rows["label"] == "kidney", rows["call"] != NO_CALL
        right = rows["call"] == rows["label"]
        wrong = called & ~right & ~kidney
        print(
            f"| {depth}× | {right.sum()} of {(~kidney).sum()} | {wrong.sum()} "
            f"| {(called & kidney).sum()} of {kidney.sum()} |"
        )


if __name__ == "__main__":
    main()
