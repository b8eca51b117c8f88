"""The exact nearest probes, by mean squared difference over the samples observed in both.

A float32 matrix product, corrected for the gaps, bounds each distance from below. Only the pairs
whose bound could enter the best k are measured in float64, so rounding never changes the answer.
"""

from dataclasses import dataclass

import numpy as np

from rmo_dask.runtime.kernels import kernel

# Tile sides that keep a product in cache. The first is no power of two, as it becomes a stride.
_TARGETS, _CANDIDATES = 496, 512
_ROUNDING = 2.0**-22  # of a float32 sum, for each root of its length, with room to spare


@dataclass(frozen=True)
class Space:
    """Probes laid out for the search."""

    exact: np.ndarray  # probes × samples, NaN for missing
    centred: np.ndarray  # the same in float32, less each sample's median, and 0 for missing
    norms: np.ndarray  # sums of squares of `centred`, shrunk by the most that rounding can add
    gap_starts: np.ndarray  # probe j lacks gap_samples[gap_starts[j] : gap_starts[j + 1]]
    gap_samples: np.ndarray


def lay_out(values: np.ndarray) -> Space:
    """`values` is samples × probes."""
    exact = np.ascontiguousarray(values.T)
    missing = np.isnan(exact)
    some = exact[:: max(len(exact) // 256, 1)]
    centred = (exact - np.median(np.nan_to_num(some), axis=0)).astype(np.float32, copy=False)
    centred[missing] = 0
    norms = np.einsum("ij,ij->i", centred, centred, dtype=np.float64)
    norms *= 1 - _ROUNDING * (8 + np.sqrt(exact.shape[1]))
    gap_starts = np.concatenate([[0], np.cumsum(missing.sum(axis=1))])
    gap_samples = np.flatnonzero(missing) % exact.shape[1]
    return Space(exact, centred, norms.astype(np.float32), gap_starts, gap_samples)


def nearest(space: Space, targets: np.ndarray, k: int) -> np.ndarray:
    """Targets × k positions, nearest first, the earlier of equals first, and -1 for none."""
    found = np.full((len(targets), k), -1, np.int32)
    distances = np.full((len(targets), k), np.inf)
    tiles = [slice(start, start + _TARGETS) for start in range(0, len(targets), _TARGETS)]
    own = [np.ascontiguousarray(space.centred[targets[tile]].T) for tile in tiles]
    gaps = space.gap_starts, space.gap_samples
    for first in range(0, len(space.exact), _CANDIDATES):
        candidates = space.centred[first : first + _CANDIDATES]
        squares, observed = _by_sample(candidates, first, *gaps)
        for tile, columns in zip(tiles, own, strict=True):
            sums = candidates @ columns
            _leave_out_candidate_gaps(sums, columns, space.norms, first, *gaps)
            _offer(
                *(sums, squares, observed, first, targets[tile], space.exact, space.norms),
                *(*gaps, found[tile], distances[tile]),
            )
    return found


@kernel
def _by_sample(
    candidates: np.ndarray, first: int, gap_starts: np.ndarray, gap_samples: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Samples × candidates: the squared values, and 1 where observed."""
    count, samples = candidates.shape
    squares = np.empty((samples, count), np.float32)
    observed = np.ones((samples, count), np.float32)
    for start in range(0, count, 8):
        for sample in range(samples):
            for j in range(start, min(start + 8, count)):
                squares[sample, j] = candidates[j, sample] ** 2
    for j in range(count):
        for gap in range(gap_starts[first + j], gap_starts[first + j + 1]):
            observed[gap_samples[gap], j] = 0
    return squares, observed


@kernel
def _leave_out_candidate_gaps(
    sums: np.ndarray,
    columns: np.ndarray,
    norms: np.ndarray,
    first: int,
    gap_starts: np.ndarray,
    gap_samples: np.ndarray,
) -> None:
    """Turn products (candidates × targets) into |c|² - 2 c·t, less t² where c has a gap."""
    for j in range(sums.shape[0]):
        row, norm = sums[j], norms[first + j]
        for i in range(len(row)):
            row[i] = norm - np.float32(2) * row[i]
        for gap in range(gap_starts[first + j], gap_starts[first + j + 1]):
            column = columns[gap_samples[gap]]
            for i in range(len(row)):
                row[i] -= column[i] * column[i]


@kernel
def _offer(
    sums: np.ndarray,
    squares: np.ndarray,
    observed: np.ndarray,
    first: int,
    targets: np.ndarray,
    exact: np.ndarray,
    norms: np.ndarray,
    gap_starts: np.ndarray,
    gap_samples: np.ndarray,
    found: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Finish each bound with the target's gaps, and measure the candidates that it lets in."""
    count = sums.shape[0]
    seen = (exact.shape[1] - np.diff(gap_starts[first : first + count + 1])).astype(np.float32)
    extra, shared = np.empty(count, np.float32), np.empty(count, np.float32)
    for i, target in enumerate(targets):
        for j in range(count):
            extra[j], shared[j] = norms[target], seen[j]
        for gap in range(gap_starts[target], gap_starts[target + 1]):
            square, present = squares[gap_samples[gap]], observed[gap_samples[gap]]
            for j in range(count):
                extra[j] -= square[j]
                shared[j] -= present[j]
        worst = np.float32(distances[i, -1])
        for j in range(count):
            if sums[j, i] + extra[j] <= worst * shared[j] and first + j != target and worst > 0:
                distance = _squared_difference(exact[target], exact[first + j]) / shared[j]
                _insert(found[i], distances[i], first + j, distance)
                worst = np.float32(distances[i, -1])


@kernel(fastmath={"reassoc", "nsz"})
def _squared_difference(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for sample in range(len(a)):
        square = (np.float64(a[sample]) - np.float64(b[sample])) ** 2
        total += square if square == square else 0.0
    return total


@kernel
def _insert(found: np.ndarray, distances: np.ndarray, candidate: int, distance: float) -> None:
    place = len(found) - 1
    if not distance < distances[place]:
        return
    while place and distance < distances[place - 1]:
        found[place], distances[place] = found[place - 1], distances[place - 1]
        place -= 1
    found[place], distances[place] = candidate, distance
