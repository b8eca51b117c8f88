"""The definitions, in plain NumPy."""

from fractions import Fraction

import numpy as np


def counts(values):
    return sum((row[:, None] > row[None, :]).astype(np.int64) for row in values)


def observed(values, a, b, usable):
    enough = [5 * (~np.isnan(values[g])).sum(axis=0) >= 4 * len(g) for g in (a, b)]
    probes = enough[0] & enough[1] & usable
    return probes[:, None] & probes[None, :]


def reversals(values, a, b, threshold, usable):
    share = Fraction(str(threshold))
    in_a, in_b = counts(values[a]), counts(values[b]).T
    stable = (in_a * share.denominator > share.numerator * len(a)) & (
        in_b * share.denominator > share.numerator * len(b)
    )
    higher, lower = np.nonzero(stable & observed(values, a, b, usable))
    return np.c_[higher, lower, in_a[higher, lower] / len(a), in_b[higher, lower] / len(b)]


def mean_buckets(values):
    """The mean, over the samples that have it, of each probe's rank in 253rds."""
    buckets = np.zeros(values.shape)
    for row, out in zip(values, buckets, strict=True):
        seen = ~np.isnan(row)
        below = (row[seen][:, None] > row[seen][None, :]).sum(axis=1)
        out[seen] = 1 + (below > 0) + (below * ((253 << 40) // max(seen.sum(), 1)) >> 40)
    means = buckets.sum(axis=0) / np.maximum((~np.isnan(values)).sum(axis=0), 1)
    return means.astype(np.float32).astype(float)


def best(values, a, b, k, usable):
    in_a, in_b = counts(values[a]), counts(values[b])
    margin = len(b) * (in_a - in_a.T) - len(a) * (in_b - in_b.T)
    masked = np.where(usable, values, np.nan)
    shift = mean_buckets(masked[a]) - mean_buckets(masked[b])
    higher, lower = np.nonzero((margin > 0) & observed(values, a, b, usable))
    chosen, used = [], set()
    for n in np.lexsort((lower, higher, shift[lower] - shift[higher], -margin[higher, lower])):
        i, j = higher[n], lower[n]
        if len(chosen) < k and not {i, j} & used:
            used |= {i, j}
            chosen.append((i, j, margin[i, j] / (2 * len(a) * len(b))))
    return np.array(chosen).reshape(-1, 3)
