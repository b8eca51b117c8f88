"""The weights of the pairs, and what they make of a sample before calibration."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

from rmo_dask.models.weighted.orders import certainty, orders

_BLOCK = 128  # samples at a time, so that samples × pairs stays small


@dataclass(frozen=True)
class Reading:
    """One row a sample. A class that the scorer never met has a logit of -inf."""

    logits: np.ndarray  # samples × classes
    normal: np.ndarray  # the logit of normal tissue
    discord: np.ndarray  # samples × classes: the share of the class's stable orders not kept
    drift: np.ndarray  # samples × classes: how far towards the class's normal tissue, 0 to 1
    coverage: np.ndarray  # the share of the pairs seen
    ordered: np.ndarray  # the share of the pairs seen and not tied

    @classmethod
    def joined(cls, readings: Sequence[Self]) -> Self:
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(one, name) for one in readings]) for name in names))

    def rows(self, chosen: np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[chosen] for field in fields(self)))


@dataclass(frozen=True)
class Scorer:
    """A linear model whose outputs are the classes, then any kinds of normal tissue."""

    pairs: np.ndarray  # pairs × 2 feature positions
    centre: np.ndarray  # pairs: the mean sign in training, which is what a gap stands for
    weights: np.ndarray  # outputs × pairs
    bias: np.ndarray  # outputs
    profile: np.ndarray  # classes × pairs: the mean sign in each class, strictly within ±1
    to_normal: np.ndarray  # classes × pairs: from the profile to its few normals' mean, or 0

    def read(self, values: np.ndarray, depth: np.ndarray | None = None) -> Reading:
        blocks = [slice(at, at + _BLOCK) for at in range(0, max(len(values), 1), _BLOCK)]
        return Reading.joined(
            [
                self._read(*self.encode(values[rows], None if depth is None else depth[rows]))
                for rows in blocks
            ]
        )

    def encode(self, values: np.ndarray, depth: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Each pair's sign and how much it was seen. Few reads scale both down."""
        signs, seen = orders(values, self.pairs)
        if depth is None:
            return signs.astype(float), seen.astype(float)
        trust = seen * certainty(values, depth, self.pairs)
        return signs * trust, trust.astype(float)

    def discord_of(self, signs: np.ndarray) -> np.ndarray:
        """For rows of signs or mean signs with no gaps, their discord with each class."""
        return _discord(signs @ self._stability.T, np.abs(self._stability).sum(axis=1))

    def _read(self, signs: np.ndarray, seen: np.ndarray) -> Reading:
        classes, outputs = len(self.profile), len(self.bias)
        cuts = outputs + classes * np.arange(3)
        found, kept, moved = np.hsplit(signs @ self._on_signs, cuts[:2])
        expected, possible, start, way = np.hsplit(seen @ self._on_seen, cuts)
        coverage = seen.mean(axis=1)
        # The pairs seen stand in for all of them; calibration allows for the noise in that.
        scaled = (found - expected) / np.maximum(coverage, 1e-9)[:, None]
        logits = scaled + self.bias
        return Reading(
            logits=logits[:, :classes],
            normal=np.logaddexp.reduce(logits[:, classes:], axis=1, initial=-np.inf),
            discord=_discord(kept, possible),
            drift=(moved - start) / np.maximum(way, 1e-12),
            coverage=coverage,
            ordered=np.abs(signs).mean(axis=1),
        )

    @cached_property
    def _stability(self) -> np.ndarray:
        """The log odds of each order in each class, faded out where the order is not stable."""
        return np.arctanh(self.profile) * self.profile**4

    # Single-precision terms summed in double precision lose next to nothing, so a sample's
    # result does not depend on its neighbours in a block or on how BLAS splits the sum.
    @cached_property
    def _on_signs(self) -> np.ndarray:
        return np.vstack([self.weights, self._stability, self.to_normal]).T.astype(float)

    @cached_property
    def _on_seen(self) -> np.ndarray:
        drift = self.to_normal * self.profile, self.to_normal**2
        terms = self.weights * self.centre, np.abs(self._stability), *drift
        return np.vstack(terms).T.astype(float)


def _discord(kept: np.ndarray, possible: np.ndarray) -> np.ndarray:
    """A tie counts as half broken, and so does having no stable pair to judge by."""
    return (1 - kept / np.maximum(possible, 1e-12)) / 2
