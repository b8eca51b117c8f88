"""The exact nearest probes, by mean squared difference over the samples observed in both.

Two lower bounds spare nearly all of the measuring. Probes differ by at least the difference of
their means, which rules out whole tiles. For the rest, a float32 matrix product, corrected for the
gaps, bounds each distance. Only a pair that could enter the best k is measured in float64, so
rounding never changes the answer.
"""

from dataclasses import dataclass

import numpy as np

from rmo_dask.runtime.kernels import kernel

# Tile sides that keep a product in cache. The first is no power of two, as it becomes a stride.
_TARGETS, _CANDIDATES = 496, 512
_ROUNDING = 2.0**-22  # of a float32 sum, for each root of its length, with room to spare


@dataclass(frozen=True)
class Space:
    """Probes laid out for the search, in the order of their means."""

    ids: np.ndarray  # each probe's position before sorting
    exact: np.ndarray  # probes × samples, NaN for missing; in the order before sorting
    centred: np.ndarray  # float32, less each sample's median, and 0 for missing
    tiles: list[np.ndarray]  # `centred` as samples × candidates, NaN for missing
    means: np.ndarray
    deviations: np.ndarray
    norms: np.ndarray  # sums of squares of `centred`, shrunk by the most that rounding can add
    gap_starts: np.ndarray  # probe j lacks gap_samples[gap_starts[j] : gap_starts[j + 1]]
    gap_samples: np.ndarray


def lay_out(values: np.ndarray) -> Space:
    """`values` is samples × probes."""
    exact = np.ascontiguousarray(values.T)
    some = exact[:: max(len(exact) // 256, 1)]
    centred = (exact - np.median(np.nan_to_num(some), axis=0)).astype(np.float32, copy=False)
    means, deviations, norms = _moments(centred)
    ids = np.argsort(means, kind="stable")
    centred = centred[ids]
    tiles = [centred[at : at + _CANDIDATES].T.copy() for at in range(0, len(ids), _CANDIDATES)]
    gaps = np.flatnonzero(np.isnan(centred))
    centred.ravel()[gaps] = 0
    samples = exact.shape[1]
    norms = (norms[ids] * (1 - _ROUNDING * (8 + np.sqrt(samples)))).astype(np.float32)
    starts = np.searchsorted(gaps, np.arange(len(ids) + 1) * samples)
    return Space(
        ids, exact, centred, tiles, means[ids], deviations[ids], norms, starts, gaps % samples
    )


def nearest(space: Space, wanted: np.ndarray, part: slice, k: int) -> tuple[np.ndarray, np.ndarray]:
    """A `part` of the probes that `wanted` masks, and for each its k nearest.

    The nearest comes first, the earlier of equals first, and -1 stands for none.
    """
    targets = np.flatnonzero(wanted[space.ids])[part]
    found = [
        _search(space, targets[at : at + _TARGETS], k) for at in range(0, len(targets), _TARGETS)
    ]
    return space.ids[targets], np.concatenate(found)


def _search(space: Space, targets: np.ndarray, k: int) -> np.ndarray:
    found = np.full((len(targets), k), -1, np.int32)
    distances = np.full((len(targets), k), np.inf)
    gaps, own = (space.gap_starts, space.gap_samples), space.centred[targets].T.copy()
    # Tiles of similar means go first, as they tighten the bounds for the rest.
    apart = np.abs(np.arange(len(space.tiles)) + 0.5 - np.median(targets) / _CANDIDATES)
    for tile in np.argsort(apart):
        first = int(tile) * _CANDIDATES
        candidates = slice(first, first + _CANDIDATES)
        hopeful = np.flatnonzero(_least_distance(space, targets, candidates) <= distances[:, -1])
        if len(hopeful):
            columns = own if len(hopeful) == len(targets) else own.take(hopeful, axis=1)
            sums = space.centred[candidates] @ columns
            _leave_out_candidate_gaps(sums, columns, space.norms, first, *gaps)
            _offer(
                *(sums, space.tiles[tile], first, targets, hopeful, space.ids, space.exact),
                *(space.norms, *gaps, found, distances),
            )
    return found


def _least_distance(space: Space, targets: np.ndarray, candidates: slice) -> np.ndarray:
    """For each target, a lower bound on its distance to any of the candidates.

    Leaving m values out and keeping n moves a mean by at most √(m/n) standard deviations.
    """
    own_gaps = space.gap_starts[targets + 1] - space.gap_starts[targets]
    their_gaps = np.diff(space.gap_starts[candidates.start : candidates.stop + 1]).max()
    shared = np.maximum(space.exact.shape[1] - own_gaps - their_gaps, 1)
    own, (low, high) = space.means[targets], space.means[candidates][[0, -1]]
    drift = space.deviations[targets] * np.sqrt(their_gaps / shared + _ROUNDING)
    drift += space.deviations[candidates].max() * np.sqrt(own_gaps / shared + _ROUNDING)
    drift += _ROUNDING * (np.abs(own) + max(-low, high))
    return np.maximum(np.abs(own - own.clip(low, high)) - drift, 0) ** 2


@kernel(fastmath={"reassoc", "nsz"})
def _moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's mean, standard deviation and sum of squares, without its gaps."""
    means, deviations, norms = np.zeros(len(values)), np.zeros(len(values)), np.zeros(len(values))
    for row in range(len(values)):
        count, total, squares = 0.0, 0.0, 0.0
        for sample in range(values.shape[1]):
            value = np.float64(values[row, sample])
            count += value == value
            value = value if value == value else np.float64(0)
            total += value
            squares += value * value
        if count:
            means[row], norms[row] = total / count, squares
            deviations[row] = np.sqrt(max(squares / count - means[row] ** 2, 0.0))
    return means, deviations, norms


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
    tile: np.ndarray,
    first: int,
    targets: np.ndarray,
    hopeful: np.ndarray,
    ids: np.ndarray,
    exact: np.ndarray,
    norms: np.ndarray,
    gap_starts: np.ndarray,
    gap_samples: np.ndarray,
    found: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Finish each bound with the target's gaps, and measure the candidates that it lets in."""
    samples, count = tile.shape
    extra, shared = np.empty(count, np.float32), np.empty(count, np.float32)
    seen = np.empty(count, np.float32)
    for j in range(count):
        seen[j] = samples - (gap_starts[first + j + 1] - gap_starts[first + j])
    for column, i in enumerate(hopeful):
        target = targets[i]
        norm = norms[target]
        for j in range(count):
            extra[j], shared[j] = norm, seen[j]
        for gap in range(gap_starts[target], gap_starts[target + 1]):
            row = tile[gap_samples[gap]]
            for j in range(count):
                observed = row[j] == row[j]
                extra[j] -= row[j] * row[j] if observed else np.float32(0)
                shared[j] -= np.float32(1) if observed else np.float32(0)
        worst = np.float32(distances[i, -1] * (1 + _ROUNDING))
        for j in range(count):
            if sums[j, column] + extra[j] <= worst * shared[j]:
                other = ids[first + j]
                if first + j != target and shared[j] and (worst or other < found[i, -1]):
                    distance = _squared_difference(exact[ids[target]], exact[other]) / shared[j]
                    _insert(found[i], distances[i], other, distance)
                    worst = np.float32(distances[i, -1] * (1 + _ROUNDING))


@kernel(fastmath={"reassoc", "nsz"})
def _squared_difference(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for sample in range(len(a)):
        square = (np.float64(a[sample]) - np.float64(b[sample])) ** 2
        total += square if square == square else 0.0
    return total


@kernel
def _insert(found: np.ndarray, distances: np.ndarray, candidate: int, distance: float) -> None:
    for place in range(len(found) - 1, -1, -1):
        if distance > distances[place] or (
            distance == distances[place] and candidate > found[place]
        ):
            return
        if place + 1 < len(found):
            found[place + 1], distances[place + 1] = found[place], distances[place]
        found[place], distances[place] = candidate, distance
