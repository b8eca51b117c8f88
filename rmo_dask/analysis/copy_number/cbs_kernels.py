"""The inner loops of circular binary segmentation. `values` always sum to zero."""

import numpy as np

from rmo_dask.runtime.kernels import kernel

_LANES = 32


@kernel
def best_arc(values: np.ndarray, least: int) -> tuple[int, int, float]:
    """The run [start, stop) that differs most from the rest, and its between sum of squares.

    Both have at least `least` values. O(n²), less the widths that cannot beat the best so far.
    """
    n = len(values)
    sums = np.zeros(n + 1)
    for i in range(n):
        sums[i + 1] = sums[i] + values[i]
    start, stop, best = 0, n, 0.0
    for width in range(least, n - least + 1):
        scale = n / (width * (n - width))
        if not _reaches(sums, width, n - width + 1, np.sqrt(best / scale)):
            continue
        for i in range(n - width + 1):
            between = scale * (sums[i + width] - sums[i]) ** 2
            if between > best:
                start, stop, best = i, i + width, between
    return start, stop, best


@kernel
def arcs_reaching(
    values: np.ndarray, between: float, least: int, most: int, trials: int, state: np.ndarray
) -> int:
    """How many of `trials` shuffles of the circle have an arc whose sum of squares is `between`.

    Arcs are `least` to `most` wide. O(trials × n × most). Shuffles `values` in place.
    """
    n = len(values)
    # Going on round the circle only repeats arcs, and leaves the vector loop no remainder.
    starts = -(-n // _LANES) * _LANES
    sums = np.zeros(starts + most + 1, np.float32)
    limits = np.empty(most + 1, np.float32)
    for width in range(most + 1):
        limits[width] = np.sqrt(between * width * (n - width) / n)
    hits = 0
    for _ in range(trials):
        _draw(values, n, state, sums)
        for i in range(n, len(sums)):
            sums[i] = sums[i - n]
        for width in range(least, most + 1):
            if _reaches(sums, width, starts, limits[width]):
                hits += 1
                break
    return hits


@kernel
def draws_reaching(
    values: np.ndarray, size: int, total: float, trials: int, state: np.ndarray
) -> int:
    """How many of `trials` draws of `size` values sum to ±`total` or beyond. O(trials × size)."""
    sums = np.zeros(size + 1, np.float32)
    hits = 0
    for _ in range(trials):
        _draw(values, size, state, sums)
        hits += abs(sums[size]) >= total
    return hits


@kernel(inline="always")
def _reaches(sums: np.ndarray, width: int, count: int, limit: float) -> bool:
    """Whether one of the first `count` runs of this width sums to ±`limit`. It vectorises."""
    found = np.int32(0)
    for i in range(count):
        found = np.int32(found + (abs(sums[np.uint64(i + width)] - sums[i]) >= limit))
    return bool(found)


@kernel(inline="always")
def _draw(values: np.ndarray, size: int, state: np.ndarray, sums: np.ndarray) -> None:
    """Move a random `size` of the values to the front, and put their running sums in `sums`."""
    word, total = state[0], np.float32(0)
    for i in range(size):
        # Knuth's 64-bit congruential generator, of which only the high half is used.
        word = word * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        offset = ((word >> np.uint64(32)) * np.uint64(len(values) - i)) >> np.uint64(32)
        other = np.uint64(i) + offset
        drawn = values[other]
        values[other] = values[i]
        values[i] = drawn
        total += drawn
        sums[i + 1] = total
    state[0] = word
