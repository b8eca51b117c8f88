"""The controls of one array type, and a sample's log2 ratios against them."""

from dataclasses import dataclass

import numpy as np

SAME_SAMPLE = 0.99  # a control that correlates this well may be the sample again
_IDENTICAL = 0.9999
_LEAST_SHARE = 0.8  # of the controls must have a probe
_BLOCK = 1 << 14


def is_measured(intensity: np.ndarray) -> np.ndarray:
    """A probe that failed detection still counts, since a deep deletion is just that."""
    return (intensity > 0) & (intensity < np.inf)


@dataclass(frozen=True)
class Panel:
    names: np.ndarray
    probes: np.ndarray  # a mask of the probes that these controls have
    design: np.ndarray  # a row of ones, then each control's centred log2 intensity at `probes`
    products: np.ndarray  # design @ design.T

    @classmethod
    def of(cls, names: np.ndarray, intensity: np.ndarray) -> "Panel":
        """From controls × probes. A gap takes the other controls' mean."""
        measured = is_measured(intensity)
        probes = measured.mean(axis=0) >= _LEAST_SHARE
        measured = measured.compress(probes, axis=1)
        design = np.zeros((len(names) + 1, probes.sum()), np.float32)
        for row, values, has in zip(design[1:], intensity, measured, strict=True):
            np.log2(values[probes], out=row, where=has)
            np.subtract(row, row.sum() / max(has.sum(), 1), out=row, where=has)
        np.copyto(design, design.sum(axis=0) / measured.sum(axis=0), where=_below_ones(~measured))
        design[0] = 1
        return cls(names, probes, design, _products(design))

    def ratios(self, intensity: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Each probe's log2 ratio to the best mix of controls, and the names of those used.

        None if every control is the sample itself.
        """
        own = intensity[self.probes]
        has = is_measured(own)
        signal = np.log2(own, out=np.zeros(len(own), np.float32), where=has)
        np.subtract(signal, signal.sum() / has.sum(), out=signal, where=has)
        products = (
            self.products - _products(self.design[:, ~has])
            if has.mean() > 0.5
            else _products(self.design[:, has])
        )
        means = products[0, 1:] / products[0, 0]
        spread = products[1:, 1:] - np.outer(products[0, 1:], means)
        shared = (self.design[1:] @ signal).astype(np.float64)
        scales = np.sqrt(spread.diagonal().clip(1e-12) * max(float(signal @ signal), 1e-12))
        used = shared / scales < SAME_SAMPLE
        if not used.any():  # arrays this quiet all correlate, and cannot all be the sample
            used = shared / scales < _IDENTICAL
        if not used.any():
            return None
        weights = np.zeros(len(used))
        weights[used] = np.linalg.lstsq(spread[np.ix_(used, used)], shared[used], rcond=1e-7)[0]
        signal -= np.array([-weights @ means, *weights], np.float32) @ self.design
        ratios = np.full(len(intensity), np.nan, np.float32)
        ratios[self.probes] = np.where(has, signal, np.float32(np.nan))
        return ratios, self.names[used]


def _below_ones(mask: np.ndarray) -> np.ndarray:
    return np.pad(mask, ((1, 0), (0, 0)))


def _products(design: np.ndarray) -> np.ndarray:
    """In double precision, because the controls are nearly collinear."""
    products = np.zeros((len(design), len(design)))
    for start in range(0, design.shape[1], _BLOCK):
        block = design[:, start : start + _BLOCK].astype(np.float64)
        products += block @ block.T
    return products
