"""Circular binary segmentation (Olshen et al. 2004; Venkatraman and Olshen 2007)."""

from collections.abc import Callable
from itertools import pairwise
from math import erf, exp, factorial, pi, sqrt

import numpy as np

from rmo_dask.analysis.copy_number.cbs_kernels import arcs_reaching, best_arc, draws_reaching

ALPHA = 0.001
MIN_WIDTH = 5
UNDO_SD = 2.2

_PERMUTATIONS = 10_000
_LOOKS = (0, 20, 100, 300, 800, 1800, *range(3000, _PERMUTATIONS + 1, 1000))  # at the count so far
_EARLY_RISK = 0.05  # of an early yes at one look, when the p-value is just at the limit
# In a run longer than _LONG, only arcs up to _NARROW are permuted, and a formula covers the rest.
_LONG, _NARROW = 200, 25
# With this many values on each side, a t statistic this large needs no permutations.
_MANY, _CLEAR_ARC, _CLEAR_EDGE = 10, 7.0, 5.0
_TIES = 0.99999  # a permutation that equals the observation counts, despite rounding
_KEPT = 0.95  # of the differences between neighbours, for the noise
_KEPT_VARIANCE = 0.7588416  # of a standard normal within its central 95%
_erf = np.vectorize(erf, otypes=[float])


def segment(values: np.ndarray, chromosomes: np.ndarray, seed: int = 0) -> np.ndarray:
    """The edges of the segments, from 0 to len(values). Values are finite and in genome order."""
    values = np.asarray(values, np.float64)
    least_step = UNDO_SD * noise(values)
    edges = [0]
    for start, stop in pairwise([0, *np.flatnonzero(np.diff(chromosomes)) + 1, len(values)]):
        own = values[start:stop]
        edges += [start + edge for edge in _undone(own, _edges(own, seed), least_step)[1:]]
    return np.array(edges)


def noise(values: np.ndarray) -> float:
    """The standard deviation, from differences between neighbours, less the largest (the steps)."""
    squares = np.sort(np.diff(values) ** 2)[: round(_KEPT * (len(values) - 1))]
    return sqrt(squares.mean() / 2 / _KEPT_VARIANCE) if len(squares) else 0.0


def _edges(values: np.ndarray, seed: int) -> list[int]:
    state = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    edges, waiting = [0], [(0, len(values))]
    while waiting:
        start, stop = waiting.pop()
        if cuts := _cuts(values[start:stop], state):
            waiting += pairwise([start, *(start + cut for cut in cuts), stop])
        else:
            edges.append(stop)
    return sorted(edges)


def _cuts(values: np.ndarray, state: np.ndarray) -> list[int]:
    """Where a run splits: at none, one or both ends of its most outstanding arc."""
    if len(values) < 2 * MIN_WIDTH or np.ptp(values) < 1e-8:
        return []
    centred = values - values.mean()
    start, stop, between = best_arc(centred, MIN_WIDTH)
    if not _arc_is_real(centred, stop - start, between, state):
        return []
    if start == 0 or stop == len(values):
        return [start or stop]
    sides = {start: (values[:stop], start), stop: (values[start:], stop - start)}
    return [cut for cut, (run, at) in sides.items() if _edge_is_real(run, at, state)]


def _arc_is_real(centred: np.ndarray, width: int, between: float, state: np.ndarray) -> bool:
    n = len(centred)
    t = _t_statistic(centred, between)
    if t <= 1:
        return False
    if t >= _CLEAR_ARC and min(width, n - width) >= _MANY:
        return True
    widest, spent = (_NARROW, _wide_arc_p(t, n)) if n > _LONG else (n // 2, 0.0)
    pool = centred.astype(np.float32)
    return spent < ALPHA and _is_rare(
        lambda trials: arcs_reaching(pool, _TIES * between, MIN_WIDTH, widest, trials, state),
        ALPHA - spent,
    )


def _edge_is_real(values: np.ndarray, cut: int, state: np.ndarray) -> bool:
    """A two-sample permutation test, since only one end of an arc may be a change."""
    centred, n = values - values.mean(), len(values)
    size, total = min(cut, n - cut), abs(centred[:cut].sum())
    if size == 1:
        return False
    if size >= _MANY and _t_statistic(centred, total**2 * n / (cut * (n - cut))) > _CLEAR_EDGE:
        return True
    pool = centred.astype(np.float32)
    return _is_rare(lambda trials: draws_reaching(pool, size, _TIES * total, trials, state), ALPHA)


def _t_statistic(centred: np.ndarray, between: float) -> float:
    within = max(float(centred @ centred) - between, 1e-12)
    return sqrt(between * (len(centred) - 2) / within)


def _is_rare(count_hits: Callable[[int], int], limit: float) -> bool:
    """Whether a permutation p-value is at most `limit`. Stops as soon as that is plain."""
    hits = 0
    for done, trials in pairwise(_LOOKS):
        hits += count_hits(trials - done)
        if hits > limit * _PERMUTATIONS:
            return False
        due = limit * trials
        chances = [exp(-due) * due**k / factorial(k) for k in range(hits + 1)]
        if 1 - sum(chances[:-1]) < _EARLY_RISK / 10:
            return False
        if sum(chances) < _EARLY_RISK:
            break
    return True


def _wide_arc_p(t: float, n: int) -> float:
    """Siegmund's approximation to the chance that an arc wider than _NARROW reaches ±t."""
    grid = np.linspace(0.5, 1 - (_NARROW + 1) / n, 101)
    share = (grid[1:] + grid[:-1]) / 2
    half = t / np.sqrt(n * share * (1 - share)) / 2
    below = (1 + _erf(half / sqrt(2))) / 2
    overshoot = (below - 0.5) / half / (half * below + np.exp(-(half**2) / 2) / sqrt(2 * pi))
    # The integral of 1 / (s (1 - s))², which is too steep near 1 for the midpoint rule.
    weights = np.diff(1 / (1 - grid) - 1 / grid + 2 * np.log(grid / (1 - grid)))
    return t**3 * exp(-(t**2) / 2) / sqrt(2 * pi) / 2 * float(overshoot**2 @ weights)


def _undone(values: np.ndarray, edges: list[int], least_step: float) -> list[int]:
    """Remove the smallest step between medians, until each is at least `least_step`."""
    medians = [np.median(values[start:stop]) for start, stop in pairwise(edges)]
    while len(medians) > 1:
        steps = np.abs(np.diff(medians))
        at = int(steps.argmin())
        if steps[at] >= least_step:
            break
        del edges[at + 1]
        medians[at : at + 2] = [np.median(values[edges[at] : edges[at + 1]])]
    return edges
