"""Choosing the pairs of every fold of every model, in one search."""

from collections.abc import Sequence
from math import comb

import dask.array as da
import numpy as np

from rmo_dask.models.weighted.plan import Plan
from rmo_dask.pairs.best import best_pairs

_BUDGET = 1400  # pairs in a fold: few classes get more for each comparison, to withstand gaps
_PER_COMPARISON = (40, 200)


def pairs_per_comparison(classes: int, features: int) -> int:
    """The default number. It leaves out most features, since the last pairs would be noise."""
    wanted = int(np.clip(_BUDGET // comb(classes, 2), *_PER_COMPARISON))
    return min(wanted, max(features // 10, _PER_COMPARISON[0]))


def choose_pairs(
    values: da.Array, plans: Sequence[Plan], counts: Sequence[int], usable: np.ndarray
) -> list[list[np.ndarray]]:
    """For each plan and each of its searches, rows of higher, lower, target a, target b."""
    groups: dict[str, np.ndarray] = {}
    wanted: list[list[dict[tuple[str, str], tuple[int, int]]]] = []
    for number, plan in enumerate(plans):
        wanted.append([])
        for search, rows in enumerate(plan.searches()):
            comparisons = plan.comparisons(rows)
            names = {at: f"{number}.{search}.{at}" for pair in comparisons for at in pair}
            groups |= {name: np.sort(plan.members(rows, at)) for at, name in names.items()}
            wanted[-1].append({(names[a], names[b]): (a, b) for a, b in comparisons})
    every = [key for searches in wanted for search in searches for key in search]
    found = best_pairs(values, groups, every, max(counts), usable)

    def listed(key: tuple[str, str], targets: tuple[int, int], count: int) -> np.ndarray:
        pairs = np.column_stack([found[key]["higher"], found[key]["lower"]])[:count]
        return np.column_stack([pairs, np.tile(targets, (len(pairs), 1))]).astype(np.int32)

    return [
        [np.vstack([listed(*item, count) for item in search.items()]) for search in searches]
        for searches, count in zip(wanted, counts, strict=True)
    ]
