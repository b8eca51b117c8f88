"""What cascades and forests of few classes call that they should not, on real samples.

Run it with `python -m benchmarks.accuracy_outsiders`.
"""

import logging
import os
from collections.abc import Iterator

import xarray as xr

from benchmarks.accuracy_mmcop import Row, arrays, show, trained
from benchmarks.accuracy_weighted import figures, mirna, predictions
from benchmarks.measure import DATA
from rmo_dask.cube.samples import sample_table
from rmo_dask.models.folds import Fold, grouped_folds

SHOWN = ("Tumours", "Called", "Wrong calls", "Unseen called", "Normals called")


def few_classes(cube: xr.Dataset, folds: list[Fold], *designs: list[str]) -> Iterator[Row]:
    """Train on each design's tumours and normals, with its first class as the gate; test all."""
    labels = sample_table(cube)["label"]
    for classes in designs:
        own = [(train[labels.iloc[train].isin(classes)], test) for train, test in folds]
        for method, settings in (("cascade", {"gate": classes[0]}), ("forest", {"trees": 100})):
            row = figures(predictions(cube, own, trained(cube, own, method, **settings)))
            yield {"Classes": ", ".join(classes), "Method": method} | {n: row[n] for n in SHOWN}


def studies() -> Iterator[Row]:
    cube = arrays().dropna("cpg").isel(cpg=slice(None, None, 5))
    folds = grouped_folds(sample_table(cube), by="patient")
    yield from few_classes(
        cube, folds, ["kidney", "breast", "stomach"], ["kidney", "breast"], ["breast", "stomach"]
    )
    folds = grouped_folds(sample_table(mirna()), folds=2)[:1]
    yield from few_classes(
        mirna(),
        folds,
        ["LIHC", "BRCA"],
        ["PRAD", "BRCA", "KIRC"],
        ["LGG", "BRCA", "LIHC", "PRAD", "LUAD"],
    )


if __name__ == "__main__":
    os.environ.setdefault("RMO_DATA_DIR", str(DATA / "downloads"))
    logging.disable(logging.WARNING)
    show(studies())
