"""Grambsch and Therneau's test of proportional hazards, as in R's `cox.zph` since survival 3.

It is the exact score test for adding x·g(t) to the model, where g is one minus the pooled
Kaplan-Meier curve. lifelines has only the older approximation, which gives other p-values.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Deaths:
    """The risk set of each death, with Efron's handling of ties. Patients are sorted by time."""

    design: np.ndarray  # patients × coefficients
    risk: np.ndarray  # exp(design @ coefficients)
    moments: np.ndarray  # each patient's place among the distinct times
    dead: np.ndarray  # positions
    discount: np.ndarray  # for each death, the share of its ties that have left the risk set
    totals: np.ndarray  # for each death, the risk set's summed risk
    means: np.ndarray  # deaths × coefficients: the risk set's mean

    @classmethod
    def of(
        cls, design: np.ndarray, coefficients: np.ndarray, time: np.ndarray, event: np.ndarray
    ) -> "Deaths":
        order = np.argsort(time, kind="stable")
        design, event = design[order] - design.mean(axis=0), event[order]
        _, starts, moments = np.unique(time[order], return_index=True, return_inverse=True)
        risk = np.exp(design @ coefficients)
        dead = np.flatnonzero(event)
        at = moments[dead]
        discount = (np.arange(len(at)) - np.searchsorted(at, at)) / np.bincount(at)[at]
        terms = risk[:, None] * np.column_stack([np.ones(len(risk)), design])
        remaining = np.cumsum(np.add.reduceat(terms, starts)[::-1], axis=0)[::-1]
        tied = np.add.reduceat(terms * event[:, None], starts)
        sums = remaining[at] - discount[:, None] * tied[at]
        return cls(design, risk, moments, dead, discount, sums[:, 0], sums[:, 1:] / sums[:, :1])

    def score(self, weights: np.ndarray) -> np.ndarray:
        """The Schoenfeld residuals, summed with a weight for each death."""
        return weights @ (self.design[self.dead] - self.means)

    def information(self, weights: np.ndarray) -> np.ndarray:
        """The risk sets' covariances, summed with a weight for each death."""
        at, size = self.moments[self.dead], self.moments[-1] + 1
        hazards = weights / self.totals
        exposure = np.cumsum(np.bincount(at, hazards, size))[self.moments]
        exposure[self.dead] -= np.bincount(at, hazards * self.discount, size)[at]
        squares = (self.design.T * (self.risk * exposure)) @ self.design
        return squares - (self.means.T * weights) @ self.means

    def elapsed(self) -> np.ndarray:
        """For each death, one minus the Kaplan-Meier curve just before it."""
        leaving = np.bincount(self.moments)
        at = self.moments[self.dead]
        hazard = np.bincount(at, minlength=len(leaving)) / np.cumsum(leaving[::-1])[::-1]
        return 1 - np.append(1, np.cumprod(1 - hazard))[at]


def drift_statistics(deaths: Deaths, terms: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Chi-squared for a drift in each set of coefficients; NaN with too few events to tell."""
    drift = deaths.elapsed() - deaths.elapsed().mean()
    plain, mixed, timed = (deaths.information(drift**power) for power in range(3))
    variance = timed - mixed @ np.linalg.solve(plain, mixed)
    score = deaths.score(drift)
    statistics = {}
    for term, columns in terms.items():
        block = variance[np.ix_(columns, columns)]
        full = np.linalg.eigvalsh(block)[0] > 1e-10
        statistics[term] = (
            score[columns] @ np.linalg.solve(block, score[columns]) if full else np.nan
        )
    return statistics
