"""Exact t-SNE, with the optimiser of the R package Rtsne, as Liu et al. ran it."""

import numpy as np

from rmo_dask.analysis.embedding.forces import attraction, repulsion
from rmo_dask.runtime.kernels import kernel

MOST_SAMPLES = 15_000  # the affinities are a samples × samples matrix: 0.9 GB here

_EARLY_STEPS = 250
_EXAGGERATION = 12
_RATE = 200


def exact_tsne(points: np.ndarray, perplexity: float, iterations: int, seed: int) -> np.ndarray:
    """Samples × 2."""
    joint = affinities(np.ascontiguousarray(points, np.float64), perplexity)
    layout = 1e-4 * np.random.default_rng(seed).standard_normal((2, len(points)))
    velocity, gains = np.zeros_like(layout), np.ones_like(layout)
    for step in range(iterations):
        early = step < _EARLY_STEPS
        places = layout.astype(np.float32)
        slope = (_EXAGGERATION if early else 1) * attraction(joint, places) - repulsion(places)
        gains = np.where(np.sign(slope) != np.sign(velocity), gains + 0.2, gains * 0.8).clip(0.01)
        velocity = (0.5 if early else 0.8) * velocity - _RATE * gains * slope
        layout += velocity
        layout -= layout.mean(axis=1, keepdims=True)
    return layout.T


@kernel
def affinities(points: np.ndarray, perplexity: float) -> np.ndarray:
    """Samples × dimensions to the symmetric samples × samples probabilities, which sum to 1."""
    count = len(points)
    joint = np.zeros((count, count), np.float32)
    for i in range(count):
        distances = ((points - points[i]) ** 2).sum(axis=1)
        others = np.arange(count) != i
        shares = _neighbour_shares(distances[others], np.log(perplexity)) / (2 * count)
        for place, j in enumerate(np.flatnonzero(others)):
            # Subnormal numbers would slow every step, and weigh nothing.
            share = shares[place] if shares[place] > 1e-20 else 0.0
            joint[i, j] += share
            joint[j, i] += share
    return joint


@kernel
def _neighbour_shares(distances: np.ndarray, entropy: float) -> np.ndarray:
    """Gaussian weights of squared distances, with the width that gives `entropy`, by bisection."""
    excess = distances - distances.min()
    low, high, precision = 0.0, np.inf, 1 / max(excess.mean(), 1e-30)
    for _ in range(100):
        weights = np.exp(-precision * excess)
        total = weights.sum()
        surplus = np.log(total) + precision * (weights * excess).sum() / total - entropy
        if abs(surplus) < 1e-5:
            break
        low, high = (precision, high) if surplus > 0 else (low, precision)
        precision = 2 * low if np.isinf(high) else (low + high) / 2
    return weights / total
