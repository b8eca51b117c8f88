"""From one vote for each tissue to one probability, and whether a sample is like its tissue."""

from dataclasses import dataclass
from typing import Self

import numpy as np

_VOTE_MARGIN = 0.02  # keeps the odds of a unanimous forest finite
_PRIOR_SAMPLES = 10  # how far a class's spread leans on the spread of all classes
_LARGEST_DEVIATION = 4.0  # so that one wild feature cannot decide


def probabilities(votes: np.ndarray, sharpness: float) -> np.ndarray:
    """Each tissue's odds against the rest, raised to `sharpness` and shared out."""
    odds = ((votes + _VOTE_MARGIN) / (1 - votes + _VOTE_MARGIN)) ** sharpness
    return odds / odds.sum(axis=1, keepdims=True)


def fit_sharpness(votes: np.ndarray, truth: np.ndarray) -> float:
    """The likeliest sharpness for held-out votes, with one error allowed for, as Platt does."""
    count, classes = votes.shape
    if not count:
        return 1.0
    targets = (np.eye(classes)[truth] * count + 1 / classes) / (count + 1)
    grid = np.geomspace(0.01, 8, 120)
    return float(max(grid, key=lambda s: (targets * np.log(probabilities(votes, s))).sum()))


@dataclass(frozen=True, eq=False)
class Profiles:
    """Where each tissue's samples lie among the forests' inputs."""

    centres: np.ndarray  # classes × inputs
    spreads: np.ndarray

    @classmethod
    def fit(cls, inputs: np.ndarray, tissue: np.ndarray, classes: int) -> Self:
        members = [inputs[tissue == own].astype(float) for own in range(classes)]
        counts = np.array([[len(own) - 1] for own in members])
        squares = np.array([own.var(axis=0) * len(own) for own in members])
        pooled = squares.sum(axis=0) / max(counts.sum(), 1)
        variances = (squares + _PRIOR_SAMPLES * pooled) / (counts + _PRIOR_SAMPLES)
        centres = np.array([own.mean(axis=0) for own in members])
        return cls(centres, np.sqrt(variances) + 1e-6)

    def distance(self, inputs: np.ndarray, tissue: np.ndarray) -> np.ndarray:
        """Each sample's root mean square deviation from its `tissue`, in that tissue's spreads."""
        deviations = np.abs(inputs - self.centres[tissue]) / self.spreads[tissue]
        return np.sqrt(np.mean(np.minimum(deviations, _LARGEST_DEVIATION) ** 2, axis=1))


def fit_limit(distances: np.ndarray) -> float:
    """The distance past which a sample is unlike its tissue, from held-out samples' distances."""
    return float(np.quantile(distances, 0.97)) if len(distances) else 0.0
