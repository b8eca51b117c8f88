"""Choosing the pairs of every fold of every model, in one search."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from math import comb

import dask.array as da
import numpy as np

from rmo_dask.models.training import LEAST_CLASS
from rmo_dask.models.weighted.plan import Plan
from rmo_dask.pairs.best import best_pairs
from rmo_dask.runtime.execution import compute

_BUDGET = 1400  # pairs in a fold: few classes get more for each comparison, to withstand gaps
_PER_COMPARISON = (40, 200)
_SPARSE = 0.4  # of the most values that any sample has: 27K beside 450K, but not 450K beside EPIC


@dataclass(frozen=True)
class _Search:
    plan: Plan
    rows: np.ndarray
    count: int  # pairs for each comparison


def pairs_per_comparison(classes: int, features: int) -> int:
    """The default number. It leaves out most features, since the last pairs would be noise."""
    wanted = int(np.clip(_BUDGET // comb(classes, 2), *_PER_COMPARISON))
    return min(wanted, max(features // 20, _PER_COMPARISON[0]))


def choose_pairs(
    values: da.Array,
    plans: Sequence[Plan],
    counts: Sequence[int],
    usable: np.ndarray,
    observed: np.ndarray,
) -> list[list[np.ndarray]]:
    """For each plan and each of its searches, rows of higher, lower, target a, target b.

    Where some samples come from a much smaller array, a second search keeps to its probes.
    Otherwise a class that is mostly on large arrays would have no pair that they can show.
    """
    searches = [
        _Search(plan, rows, count)
        for plan, count in zip(plans, counts, strict=True)
        for rows in plan.searches()
    ]
    found = _best(values, searches, usable)
    for probes, numbers in _smaller_arrays(values, searches, observed):
        further = _best(values, [searches[number] for number in numbers], usable & probes)
        for number, listed in zip(numbers, further, strict=True):
            found[number] = np.vstack([found[number], listed])
    return [
        [listed for search, listed in zip(searches, found, strict=True) if search.plan is plan]
        for plan in plans
    ]


def _best(values: da.Array, searches: Sequence[_Search], usable: np.ndarray) -> list[np.ndarray]:
    wanted = [
        ((number, a), (number, b))
        for number, search in enumerate(searches)
        for a, b in search.plan.comparisons(search.rows)
    ]
    groups = {
        (number, target): searches[number].plan.members(searches[number].rows, target)
        for number, target in dict.fromkeys(chain.from_iterable(wanted))
    }
    found = best_pairs(values, groups, wanted, max(search.count for search in searches), usable)
    lists: list[list[np.ndarray]] = [[] for _ in searches]
    for (number, a), (_, b) in wanted:
        table = found[(number, a), (number, b)]
        pairs = np.column_stack([table["higher"], table["lower"]])[: searches[number].count]
        lists[number].append(np.column_stack([pairs, np.tile((a, b), (len(pairs), 1))]))
    return [np.vstack(parts).astype(np.int32) for parts in lists]


def _smaller_arrays(
    values: da.Array, searches: Sequence[_Search], observed: np.ndarray
) -> list[tuple[np.ndarray, list[int]]]:
    """The probes that a search's sparsest samples have, with the searches that they apply to."""
    shares = {}
    for number, search in enumerate(searches):
        positions = search.plan.positions[search.rows]
        sparse = positions[observed[positions] < _SPARSE * observed[positions].max()]
        if len(sparse) >= LEAST_CLASS:
            shares[number] = (~da.isnan(values[np.sort(sparse)])).mean(axis=0) > 0.5
    if not shares:
        return []
    alike: dict[bytes, tuple[np.ndarray, list[int]]] = {}
    for number, probes in compute(shares, what="Comparing arrays")[0].items():
        alike.setdefault(probes.tobytes(), (probes, []))[1].append(number)
    return list(alike.values())
