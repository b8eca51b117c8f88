"""Pairs of features as the model sees them: which of the two is higher within a sample."""

import numpy as np

LEAST_READS = 3


def orders(values: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The signs (int8) and whether each pair was seen (bool), both samples × pairs.

    `pairs` is pairs × 2 columns of `values`. The sign is +1 where the first is the higher, -1 where
    it is the lower, and 0 for a tie or a gap.
    """
    by_feature = np.ascontiguousarray(values.T)  # so that each gather copies whole rows
    first, second = by_feature[pairs[:, 0]], by_feature[pairs[:, 1]]
    above, below = first > second, first < second
    signs = above.view(np.int8) - below.view(np.int8)
    return signs.T, (above | (first <= second)).T


def certainty(values: np.ndarray, depth: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """How far the reads behind sequenced betas settle each pair's order, from 0 to 1.

    It is the expected sign, without its direction, under a Beta posterior for each of the two
    values. Under LEAST_READS it is 0: such orders are often wrong, and calibration never saw that.
    A pair with no depth was measured on an array, and has 1.
    """
    reads = np.where(np.isnan(values), 0, depth)
    mean = (np.clip(values, 0, 1) * reads + 0.5) / (reads + 1)
    variance = mean * (1 - mean) / (reads + 2)
    first, second = pairs.T
    apart = (mean[:, first] - mean[:, second]) * np.sign(values[:, first] - values[:, second])
    distance = np.maximum(apart, 0) / np.sqrt(variance[:, first] + variance[:, second])
    distance[np.fmin(reads[:, first], reads[:, second]) < LEAST_READS] = 0
    # tanh(0.85 z) is within 0.02 of 2Φ(z) - 1, and needs no SciPy.
    return np.nan_to_num(np.tanh(0.85 * distance), nan=1)
