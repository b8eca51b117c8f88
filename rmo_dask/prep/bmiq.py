"""BMIQ (Teschendorff et al.): put a sample's type II betas on the scale of its type I betas."""

import numpy as np
from scipy import special

from rmo_dask.prep.beta_mixture import NoMixtureError, fit_mixture

_FIRST_CUTS = (0.2, 0.75)
_KNOTS = 256
_GRID = 1 << 16
_MARGIN = 1e-6


def bmiq(betas: np.ndarray, type_one: np.ndarray, type_two: np.ndarray) -> np.ndarray:
    """One sample's betas with those at the positions `type_two` corrected. Gaps stay.

    Raises NoMixtureError if either type lacks one of the three states.
    """
    type_two = type_two[~np.isnan(betas[type_two])]
    first = betas[type_one]
    first, second = np.sort(_inside(first[~np.isnan(first)])), _inside(betas[type_two])
    ordered = np.sort(second)

    target = fit_mixture(first, _FIRST_CUTS)
    low, high = target.cuts(first)
    source = fit_mixture(
        ordered,
        (
            low + _mode(_below(ordered, 0.4)) - _mode(_below(first, low)),
            high + _mode(_above(ordered, 0.6)) - _mode(_above(first, high)),
        ),
    )
    low, high = source.cuts(ordered)
    unmethylated, methylated = _below(ordered, low), _above(ordered, max(high, source.means[2]))
    between = ordered[len(unmethylated) : len(ordered) - len(methylated)]
    if not (len(unmethylated) and len(between) and len(methylated)):
        raise NoMixtureError

    lower = _quantile_map(unmethylated, source.shapes[0], target.shapes[0])
    upper = _quantile_map(methylated, source.shapes[2], target.shapes[2])
    # What lies between is stretched to fit, and keeps its gap to each side.
    ends = between[[0, -1]]
    middle = np.array([ends, ends + np.diff([lower[:, -1], upper[:, 0]])[:, 0]])
    if middle[1, 0] > middle[1, 1]:
        raise NoMixtureError
    corrected = betas.copy()
    corrected[type_two] = _interpolate(second, *np.hstack([lower, middle, upper]))
    return corrected


def _interpolate(betas: np.ndarray, knots: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """`np.interp` by way of an even grid, which spares a binary search for each beta."""
    table = np.interp(np.linspace(0, 1, _GRID + 1), knots, levels).astype(betas.dtype)
    place = betas * _GRID
    cell = place.astype(np.intp)
    return table.take(cell) + np.diff(table).take(cell) * (place - np.floor(place))


def _inside(betas: np.ndarray) -> np.ndarray:
    """A beta density needs values strictly between 0 and 1, so the rest move to the nearest."""
    if len(betas) and betas.min() > _MARGIN and betas.max() < 1 - _MARGIN:
        return betas
    inner = betas[(betas > _MARGIN) & (betas < 1 - _MARGIN)]
    if not len(inner):
        raise NoMixtureError
    return betas.clip(inner.min(), inner.max())


def _below(ordered: np.ndarray, cut: float) -> np.ndarray:
    return ordered[: np.searchsorted(ordered, ordered.dtype.type(cut))]


def _above(ordered: np.ndarray, cut: float) -> np.ndarray:
    return ordered[np.searchsorted(ordered, ordered.dtype.type(cut), side="right") :]


def _mode(ordered: np.ndarray) -> float:
    """The peak of a Gaussian kernel density with Silverman's bandwidth."""
    count = len(ordered)
    if count < 2 or ordered[0] == ordered[-1]:
        raise NoMixtureError
    deviation, quartiles = ordered.std(), ordered[3 * count // 4] - ordered[count // 4]
    bandwidth = 0.9 * (min(deviation, quartiles / 1.34) or deviation) * count**-0.2
    edges, step = np.linspace(float(ordered[0]), float(ordered[-1]), 1025, retstep=True)
    counts = np.diff(np.searchsorted(ordered, edges.astype(ordered.dtype)))
    bell = np.exp(-0.5 * (np.arange(-511, 512) * step / bandwidth) ** 2)
    return float(edges[np.convolve(counts, bell[bell > 1e-6], "same").argmax()] + step / 2)


def _quantile_map(ordered: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Knots over the range of `ordered`, and the betas at the same quantiles of `target`."""
    low, high = special.logit(ordered[[0, -1]].astype(float))
    knots = special.expit(np.linspace(low, high, _KNOTS))
    knots[[0, -1]] = ordered[[0, -1]]
    # Each side works from its own tail, where small probabilities keep their digits.
    left = knots < source[0] / source.sum()
    lower = special.betaincinv(*target, special.betainc(*source, knots[left]))
    upper = special.betaincinv(*target[::-1], special.betainc(*source[::-1], 1 - knots[~left]))
    return np.array([knots, np.concatenate([lower, 1 - upper])])
