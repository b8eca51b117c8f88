"""Level 2: MRMD or PCA on one tissue's candidates, and the search for how much of it to keep."""

from collections.abc import Callable, Sequence

import numpy as np
from sklearn.decomposition import PCA

from rmo_dask.models.folds import Fold
from rmo_dask.models.forest.growing import grow_trees
from rmo_dask.models.mmcop.mrmd import mrmd_scores
from rmo_dask.models.mmcop.panel import Panel
from rmo_dask.models.mmcop.settings import Settings

_FIRST_SIZE = 10
_SEARCH_TREES = 50


def reduce_tissue(
    values: np.ndarray,
    positive: np.ndarray,
    columns: np.ndarray,
    candidates: Sequence[np.ndarray],
    folds: Sequence[Fold],
    settings: Settings,
) -> list[Panel]:
    """A panel from all the samples, then one from each fold's, all of the size that folds favour.

    `values` holds the tissue's balanced draw at the sorted feature positions `columns`, and
    `candidates` what level 1 gave on all the samples and on each fold's.
    """
    trainings = [np.arange(len(values)), *(train for train, _ in folds)]
    panels = [
        _ranked(values[rows], positive[rows], np.searchsorted(columns, positions), settings)
        for rows, positions in zip(trainings, candidates, strict=True)
    ]

    def accuracy(size: int) -> float:
        right = 0
        for panel, (train, test) in zip(panels[1:], folds, strict=True):
            if len(test) and 0 < positive[train].sum() < len(train):
                inputs = panel.first(size).inputs(values)
                forest = grow_trees(
                    inputs[train], positive[train], trees=_SEARCH_TREES, seed=settings.seed
                )
                right += ((forest.probabilities(inputs[test])[:, 1] > 0.5) == positive[test]).sum()
        return right / len(values)

    size = best_size(accuracy, min(panels[0].size, settings.most_features))
    chosen = [panel.first(size) for panel in panels]
    return [Panel(columns[panel.positions], panel.axes) for panel in chosen]


def best_size(accuracy: Callable[[int], float], most: int) -> int:
    """MRMD's search: start at 10, and double while accuracy rises."""
    if most <= _FIRST_SIZE:
        return most
    size, best = _FIRST_SIZE, accuracy(_FIRST_SIZE)
    while size < most and best < 1 and (tried := accuracy(min(2 * size, most))) > best:
        size, best = min(2 * size, most), tried
    return size


def _ranked(
    values: np.ndarray, positive: np.ndarray, positions: np.ndarray, settings: Settings
) -> Panel:
    own = values.take(positions, axis=1)
    if settings.reduction == "mrmd":
        scores = mrmd_scores(own, positive, settings.distance, settings.scaling)
        return Panel(positions[np.argsort(-scores, kind="stable")])
    if len(own) < 2:
        return Panel(positions, np.eye(len(positions), 1, dtype=np.float32))
    count = min(settings.most_features, len(own) - 1, len(positions))
    with np.errstate(invalid="ignore"):  # constant candidates have no share of variance
        pca = PCA(count, svd_solver="randomized", iterated_power=3, random_state=settings.seed)
        return Panel(positions, pca.fit(own).components_.T)
