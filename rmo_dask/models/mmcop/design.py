"""The samples that MMCOP learns from, and how it divides them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rmo_dask.cube.samples import is_normal
from rmo_dask.models.folds import Fold, grouped_folds
from rmo_dask.models.training import LEAST_CLASS, class_members


@dataclass(frozen=True)
class Design:
    labels: list[str]
    rows: np.ndarray  # positions in the cube; all else is by position in these
    tissue: np.ndarray  # a position in `labels`, or one past them for another tissue's normal
    normal: np.ndarray
    folds: list[Fold]  # inner folds; each trains on every tissue

    @property
    def trainings(self) -> list[np.ndarray]:
        """All the samples, then each inner fold's. Every step is fitted once on each."""
        return [np.arange(len(self.rows)), *(train for train, _ in self.folds)]

    def balanced(self, tissue: int, among: np.ndarray, seed: int) -> np.ndarray:
        """A tissue's samples, tumour and normal, and as many drawn at random from the rest."""
        own, rest = among[self.tissue[among] == tissue], among[self.tissue[among] != tissue]
        rng = np.random.default_rng([seed, tissue])
        return np.sort(np.r_[own, rng.choice(rest, min(len(own), len(rest)), replace=False)])


def design_for(samples: pd.DataFrame, selection: np.ndarray, folds: int, seed: int) -> Design:
    chosen = samples.iloc[selection]
    members = class_members(chosen)
    normals = np.flatnonzero(is_normal(chosen) & (chosen["label"] != "").to_numpy())
    rows = np.sort(selection[np.concatenate([*members.values(), normals])])
    table = samples.iloc[rows]
    tissue = pd.Index(list(members)).get_indexer(table["label"])
    tissue[tissue < 0] = len(members)
    normal = is_normal(table)
    inner = _inner_folds(table, np.where(normal, -1, tissue), folds, seed)
    return Design(list(members), rows, tissue, normal, inner)


def _inner_folds(table: pd.DataFrame, classes: np.ndarray, count: int, seed: int) -> list[Fold]:
    """Whole cohorts if every class can spare one, or else patients. Normals are class -1."""

    def sizes(rows: np.ndarray) -> np.ndarray:
        return np.bincount(classes[rows] + 1, minlength=classes.max() + 2)[1:]

    folds = grouped_folds(table, by="cohort", folds=count, seed=seed)
    if min(sizes(train).min() for train, _ in folds) >= LEAST_CLASS:
        return folds
    folds = []
    for train, test in grouped_folds(table, by="patient", folds=count, seed=seed):
        # A class that rests on the tested patients alone keeps them for training.
        alone = np.isin(classes[test], np.flatnonzero(sizes(train) == 0))
        stay = table["patient"].iloc[test].isin({*table["patient"].iloc[test[alone]]} - {""})
        stay = stay.to_numpy() | alone
        folds.append((np.union1d(train, test[stay]), test[~stay]))
    return folds
