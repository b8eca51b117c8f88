"""Training samples as signs without gaps, and copies of tumours diluted with normal tissue."""

import numpy as np

from rmo_dask.models.weighted.orders import orders

_BLOCK = 256  # samples at a time
_LEAST_SEEN = 0.2  # of a class, for it to fill its own gaps
_PURITY = (0.2, 0.8)
_LOG_RANGE = 14  # expression spans about e^14 from the rarest miRNA to the commonest


def encode(values: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`orders`, with one sample's pairs together in memory and no large temporaries."""
    signs = np.empty((len(values), len(pairs)), np.int8)
    seen = np.empty(signs.shape, bool)
    for at in range(0, len(values), _BLOCK):
        rows = slice(at, at + _BLOCK)
        signs[rows], seen[rows] = orders(values[rows], pairs)
    return signs, seen


def fill_gaps(
    signs: np.ndarray, seen: np.ndarray, targets: np.ndarray, rng: np.random.Generator
) -> None:
    """Give each gap another sample's sign, so that what a cohort lacks cannot mark its label.

    The donor has the same target. Where that target has hardly been seen with the pair, it has any
    target, and the model learns that the pair says nothing about this one.
    """
    if seen.all():
        return
    shuffled = rng.permutation(len(signs))
    filled = seen.copy()
    for target in np.unique(targets):
        rows = shuffled[targets[shuffled] == target]
        known = seen[rows].mean(axis=0) >= _LEAST_SEEN
        _carry(signs, seen, rows, known)
        filled[rows] |= known
    if not filled.all():
        donated = signs.copy()
        _carry(donated, seen, shuffled, seen.max(axis=0))
        np.copyto(signs, donated, where=~filled)


def _carry(signs: np.ndarray, seen: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
    """Fill the gaps in `columns` from the last of `rows`, taken as a ring, that has none there."""
    last = signs[rows[-1 - seen[rows[::-1]].argmax(axis=0)], np.arange(signs.shape[1])]
    for row in rows:
        np.copyto(signs[row], last, where=columns & ~seen[row])
        last = signs[row]


def dilute(
    tumours: np.ndarray, normals: np.ndarray, expression: bool, rng: np.random.Generator
) -> np.ndarray:
    """Mix each row of `tumours` with that of `normals`, using only the order within each.

    Ranks stand in for betas, which are bounded. Expression grows about exponentially with rank.
    """
    purity = rng.uniform(*_PURITY, (len(tumours), 1)).astype(np.float32)
    tumour, normal = (_quantiles(values) for values in (tumours, normals))
    if expression:
        tumour, normal = np.exp(_LOG_RANGE * tumour), np.exp(_LOG_RANGE * normal)
    return purity * tumour + (1 - purity) * normal


def _quantiles(values: np.ndarray) -> np.ndarray:
    """The share of each sample's observed values that lie below each one."""
    order = np.argsort(values, axis=1)
    rising = np.take_along_axis(values, order, axis=1)
    places = np.arange(values.shape[1], dtype=np.float32)
    firsts = np.where(rising != np.roll(rising, 1, axis=1), places, 0)
    ranks = np.empty(values.shape, np.float32)
    np.put_along_axis(ranks, order, np.maximum.accumulate(firsts, axis=1), axis=1)
    missing = np.isnan(values)
    ranks /= np.maximum((~missing).sum(axis=1, keepdims=True), 1)
    ranks[missing] = np.nan
    return ranks
