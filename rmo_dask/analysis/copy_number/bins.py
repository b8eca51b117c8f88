"""Bins of neighbouring probes, their medians and the baseline."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rmo_dask.analysis.copy_number.genome import Genome, chromosome_at, locus, position_at
from rmo_dask.runtime.kernels import kernel

TILE = 50_000
LEAST_PROBES = 15
WIDEST = 5_000_000
LEAST_MEASURED = 5  # of a bin's probes, for it to have a value in a sample


@dataclass(frozen=True)
class Bins:
    """In genome order, each from the locus `start` up to, but not including, `end`."""

    start: np.ndarray
    end: np.ndarray

    def __len__(self) -> int:
        return len(self.start)

    def table(self) -> pd.DataFrame:
        """`chromosome` (a number), and `start` and `end`, which count from 1 and are included."""
        return pd.DataFrame(
            {
                "chromosome": chromosome_at(self.start),
                "start": position_at(self.start) + 1,
                "end": position_at(self.end),
            }
        )

    def ids(self) -> pd.Index:
        rows = self.table().to_numpy().tolist()
        return pd.Index([f"chr{number}:{start}-{end}" for number, start, end in rows], dtype=object)

    def medians(self, loci: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The median of each bin's values that are not NaN. `loci` are sorted."""
        return _medians(values, np.searchsorted(loci, self.start), np.searchsorted(loci, self.end))


def make_bins(loci: np.ndarray, genome: Genome) -> Bins:
    """Bins that each hold at least LEAST_PROBES of the sorted `loci`, and span no gap."""
    start, end = _tiles(genome)
    counts = np.searchsorted(loci, end) - np.searchsorted(loci, start)
    _merge(start, end, counts)
    kept = (counts >= LEAST_PROBES) & (end - start <= WIDEST)
    return Bins(start[kept], end[kept])


def baseline(values: np.ndarray) -> float:
    """The shift that minimises the median absolute value: the middle of the densest half."""
    ordered = np.sort(values[~np.isnan(values)])
    half = len(ordered) // 2
    first = np.argmin(ordered[half:] - ordered[: len(ordered) - half])
    return float(ordered[first] + ordered[first + half]) / 2


def _tiles(genome: Genome) -> tuple[np.ndarray, np.ndarray]:
    grids = [
        locus(number, np.append(np.arange(0, length, TILE), length))
        for number, length in genome.lengths.items()
    ]
    edges = np.sort(np.concatenate([*grids, genome.gaps.ravel()]))
    start, end = edges[:-1], edges[1:]
    opened, closed = (np.searchsorted(np.sort(side), start, "right") for side in genome.gaps.T)
    kept = (start < end) & (opened == closed) & (chromosome_at(start) == chromosome_at(end))
    return start[kept], end[kept]


@kernel
def _merge(start: np.ndarray, end: np.ndarray, counts: np.ndarray) -> None:
    """Merge the bin with fewest probes into its smaller touching neighbour, in place.

    A merge lowers no count, so one sweep for each count takes them in order. A bin that has been
    merged away gets the count -1. O(LEAST_PROBES × tiles).
    """
    n = len(counts)
    before, after = np.arange(-1, n - 1), np.arange(1, n + 1)
    for fewest in range(LEAST_PROBES):
        for i in range(n):
            if counts[i] != fewest:
                continue
            left, right = before[i], after[i]
            has_left = left >= 0 and end[left] == start[i]
            has_right = right < n and start[right] == end[i]
            if has_left and (not has_right or counts[left] <= counts[right]):
                end[left] = end[i]
                counts[left] += fewest
            elif has_right:
                start[right] = start[i]
                counts[right] += fewest
            counts[i] = -1
            if left >= 0:
                after[left] = right
            if right < n:
                before[right] = left


@kernel
def _medians(values: np.ndarray, first: np.ndarray, last: np.ndarray) -> np.ndarray:
    """The median of values[first[b]:last[b]] for each b, by insertion sort, as bins are small."""
    medians = np.empty(len(first), np.float32)
    held = np.empty(len(values), np.float32)
    for b in range(len(first)):
        count = 0
        for value in values[first[b] : last[b]]:
            if value == value:
                at = count
                while at and held[at - 1] > value:
                    held[at] = held[at - 1]
                    at -= 1
                held[at] = value
                count += 1
        enough = count >= LEAST_MEASURED
        medians[b] = (held[(count - 1) // 2] + held[count // 2]) / 2 if enough else np.nan
    return medians
