"""A mixture of three beta distributions: unmethylated, half methylated and methylated probes."""

from dataclasses import dataclass

import numpy as np
from scipy import special

# BMIQ stops its EM this early, and its results depend on that.
_ROUNDS, _TOLERANCE = 5, 0.001
_LEAST_IN_A_STATE = 5
# EM sees each narrow bin as one weighted point, so its cost does not grow with the array.
_EDGES = special.expit(np.linspace(-10, 10, 2001))


class NoMixtureError(ValueError):
    """The betas do not fall into three states."""


@dataclass(frozen=True)
class Mixture:
    shapes: np.ndarray  # states × (a, b)
    shares: np.ndarray

    @property
    def means(self) -> np.ndarray:
        return self.shapes[:, 0] / self.shapes.sum(axis=1)

    def log_densities(self, logs: np.ndarray) -> np.ndarray:
        """States × points, for `logs` that holds log(beta) and log(1 - beta) in two rows."""
        scale = np.log(self.shares) - special.betaln(*self.shapes.T)
        return (self.shapes - 1) @ logs + scale[:, None]

    def cuts(self, betas: np.ndarray) -> tuple[float, float]:
        """Midway between the sorted `betas` of each outer state and those of the middle one."""
        crossings = np.array([self._crossing(0), self._crossing(2)], betas.dtype)
        after = np.searchsorted(betas, crossings).clip(1, len(betas) - 1)
        low, high = (betas[after - 1] + betas[after]) / 2
        return float(low), float(high)

    def _crossing(self, state: int) -> float:
        """Where an outer state stops being likeliest, going inwards from its mean. Further out,
        the broad middle state can be likeliest again, and that means nothing."""
        grid = np.linspace(self.means[state], self.means[2 - state], 1024)
        densities = self.log_densities(np.log([grid, 1 - grid]))
        lead = densities[state] - np.delete(densities, state, axis=0).max(axis=0)
        past = np.argmax(lead <= 0)
        if not past:
            raise NoMixtureError
        return float(np.interp(0, lead[[past, past - 1]], grid[[past, past - 1]]))


def fit_mixture(betas: np.ndarray, cuts: tuple[float, float]) -> Mixture:
    """EM on sorted `betas` inside (0, 1), starting from the three parts that `cuts` makes."""
    bounds = np.searchsorted(betas, np.array(cuts, betas.dtype), side="right")
    if np.diff([0, *bounds, len(betas)]).min() < _LEAST_IN_A_STATE:
        raise NoMixtureError
    edges = np.unique([0, *bounds, len(betas)])
    edges = np.union1d(edges, np.searchsorted(betas, _EDGES.astype(betas.dtype)))
    starts, counts = edges[:-1], np.diff(edges)
    terms = betas, np.log(betas), np.log(1 - betas)
    points = np.array([np.add.reduceat(term, starts) for term in terms]) / counts
    weights = np.eye(3)[:, np.searchsorted(bounds, starts, side="right")]
    means = np.full(3, np.inf)
    for _ in range(_ROUNDS):
        mixture = _maximise(points, weights * counts)
        if np.abs(mixture.means - means).max() < _TOLERANCE:
            break
        means = mixture.means
        weights = special.softmax(mixture.log_densities(points[1:]), axis=0)
    if not (np.diff(mixture.means) > 0).all():
        raise NoMixtureError
    return mixture


def _maximise(points: np.ndarray, weights: np.ndarray) -> Mixture:
    """Each state's likeliest shapes, by Newton's method from the method of moments."""
    totals = weights.sum(axis=1)
    with np.errstate(all="ignore"):
        weights = weights / totals[:, None]
        mean, logs = weights @ points[0], weights @ points[1:].T
        variance = weights @ points[0] ** 2 - mean**2
        size = np.maximum(mean * (1 - mean) / variance - 1, 0.01)
        shapes = np.column_stack([mean * size, (1 - mean) * size])
        for _ in range(50):
            total = shapes.sum(axis=1, keepdims=True)
            slope = logs - special.digamma(shapes) + special.digamma(total)
            own, joint = special.zeta(2, shapes), special.zeta(2, total)  # trigamma
            # The Hessian is a diagonal less a constant, which inverts in closed form.
            shift = (slope / own).sum(axis=1) / (1 / joint[:, 0] - (1 / own).sum(axis=1))
            step = (slope + shift[:, None]) / own
            shapes = np.maximum(shapes + step, shapes / 4)
            if np.abs(step / shapes).max() < 1e-7:
                return Mixture(shapes, totals / totals.sum())
    raise NoMixtureError
