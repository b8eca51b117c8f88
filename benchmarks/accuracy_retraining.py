"""Sound and mislabelled batches of real miRNA: `python -m benchmarks.accuracy_retraining`."""

import argparse
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.accuracy_mmcop import Row, show
from benchmarks.accuracy_weighted import carcinomas
from rmo_dask.cube.writing import add_cube
from rmo_dask.runner.retraining.step import retrain

CLASSES = ("BLCA", "BRCA", "LUAD", "COADREAD", "STAD")
# Each batch in turn: how its labels are spoilt, and its tumours of each class.
BATCHES = [("sound", 30), ("shuffled", 20), ("sound", 20), ("swapped", 20), *[("sound", 20)] * 4]
REFERENCE = 60


def study(folder: Path, seed: int, tolerance: float) -> Iterator[Row]:
    cube, rng = carcinomas(normals=False), np.random.default_rng(seed)
    cube = cube.isel(sample=np.unique(cube["patient"], return_index=True)[1])
    queues = [list(rng.permutation(np.flatnonzero(cube["label"] == name))) for name in CLASSES]

    def drawn(count: int) -> list[int]:
        return [queue.pop() for queue in queues for _ in range(count)]

    places = {name: folder / name for name in ("store", "reference", "registry")}
    add_cube(cube.isel(sample=drawn(REFERENCE)), places["reference"])
    for number, (kind, count) in enumerate(BATCHES, 1):
        batch, inbox = cube.isel(sample=drawn(count)), folder / f"inbox/{number}"
        labels = batch["label"].to_series()
        if kind == "shuffled":
            labels[:] = rng.permutation(labels)
        elif kind == "swapped":
            labels = labels.replace({"STAD": "COADREAD", "COADREAD": "STAD"})
        inbox.mkdir(parents=True)
        batch["rpm"].to_pandas().T.to_parquet(inbox / "rpm.parquet")
        pd.DataFrame({"label": labels}).to_csv(inbox / "samples.csv")
        result = retrain(inbox.parent, **places, settle=0, tolerance=tolerance)
        scores = result.after or result.before or {}
        row = {"batch": number, "labels": kind, "outcome": result.outcome, **scores}
        row["why"] = "".join(result.quarantined.values())
        yield {name.replace("_", " "): str(cell) for name, cell in row.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tolerance", type=float, default=0)
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        show(study(Path(scratch), **vars(parser.parse_args())))
