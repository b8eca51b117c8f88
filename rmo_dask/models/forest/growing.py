"""Growing scikit-learn's trees in seeded batches on Dask, and flattening them."""

from collections.abc import Iterable
from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed
from sklearn.tree import DecisionTreeClassifier

from rmo_dask.models.forest.trees import Trees

BATCH = 50  # fixed, so that the forest does not depend on how many workers there are


def grow_forest(values: Any, classes: np.ndarray, *, trees: int, seed: int) -> Delayed:
    """A lazy `Trees`, with one task for each batch.

    `values` is samples × features with no gaps: an array, a Dask array or a Delayed. `classes`
    numbers the samples' classes from 0, leaving no number out.
    """
    # The splitter reads one feature at a time.
    table = dask.delayed(np.asfortranarray)(values, np.float32)
    sizes = np.diff([*range(0, trees, BATCH), trees])
    seeds = np.random.SeedSequence(seed).generate_state(len(sizes))
    batches = [
        dask.delayed(grow_trees)(table, classes, trees=int(size), seed=int(own_seed))
        for size, own_seed in zip(sizes, seeds, strict=True)
    ]
    return dask.delayed(Trees.join)(batches)


def grow_trees(values: np.ndarray, classes: np.ndarray, *, trees: int, seed: int) -> Trees:
    """Breiman's forest, here and now: bootstrap samples, √features tried a split, no pruning.

    These are RandomForestClassifier's trees. Its own loop resets the warning filters for each
    tree, which goes wrong when threads share them.
    """
    values, count, grown = np.asarray(values, np.float32), len(values), []
    for own in np.random.RandomState(seed).randint(2**31 - 1, size=trees):
        drawn = np.bincount(np.random.RandomState(own).randint(0, count, count), minlength=count)
        grown.append(DecisionTreeClassifier(max_features="sqrt", random_state=own))
        grown[-1].fit(values, classes, drawn, check_input=False)
    return flatten(grown)


def flatten(forest: Iterable[DecisionTreeClassifier]) -> Trees:
    """Flat trees that give the same probabilities as a fitted forest."""
    return Trees.join([_flat_tree(estimator.tree_) for estimator in forest])


def _flat_tree(tree: Any) -> Trees:
    splits = tree.children_left >= 0
    shares = tree.value[~splits, 0]
    # Nearly all leaves are pure, and those share the rows of an identity matrix.
    mixed, classes = np.count_nonzero(shares, axis=1) > 1, shares.shape[1]
    link = np.cumsum(splits) - 1
    link[~splits] = ~np.where(mixed, classes + np.cumsum(mixed) - 1, shares.argmax(axis=1))
    exact = tree.threshold[splits]
    # Rounding down keeps every float32 value on the same side of the threshold.
    nearest = exact.astype(np.float32)
    return Trees(
        roots=link[:1],
        feature=tree.feature[splits].astype(np.int32),
        threshold=np.where(nearest > exact, np.nextafter(nearest, np.float32(-np.inf)), nearest),
        children=link[np.column_stack([tree.children_left[splits], tree.children_right[splits]])],
        shares=np.vstack([np.eye(classes), shares[mixed]]),
    )
