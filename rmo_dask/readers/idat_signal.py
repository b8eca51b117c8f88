"""From the two colours of an array to betas, detection p-values and intensities."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rmo_dask.readers.idat_file import Scan

_OFFSET = 100
_LEVELS = 1 << 16
DETECTED_BELOW = 0.05


@dataclass(frozen=True)
class Layout:
    """Where each probe's signals lie in green means ‖ red means ‖ one slot for an absent bead."""

    methylated: np.ndarray
    unmethylated: np.ndarray
    green_background: np.ndarray  # type I probes of the red channel, read in green
    red_background: np.ndarray
    found: float  # the share of probes whose beads the files list


@dataclass(frozen=True)
class Chemistry:
    """The CpG and CpH probes of a manifest that has addresses."""

    probes: pd.Index  # EPICv2's replicates share an id
    address_a: np.ndarray
    address_b: np.ndarray  # -1 for type II
    red: np.ndarray  # whether a type I probe is read in red

    @classmethod
    def of(cls, manifest: pd.DataFrame) -> "Chemistry":
        a, b = manifest["address_a"].to_numpy(), manifest["address_b"].to_numpy()
        channel = manifest["channel"].to_numpy()
        methylation = np.array([probe[:2] in ("cg", "ch") for probe in manifest.index], bool)
        rows = methylation & (a > 0) & ((b <= 0) | (channel != ""))
        return cls(manifest.index[rows], a[rows], b[rows], channel[rows] == "Red")

    @property
    def beads(self) -> int:
        return len(self.address_a) + int((self.address_b > 0).sum())

    def layout(self, green: np.ndarray, red: np.ndarray) -> Layout:
        """Match by address, since files of one array type differ in which they list."""
        absent = len(green) + len(red)
        two_beads = self.address_b > 0
        a_green, b_green = (_places(green, x, 0, absent) for x in (self.address_a, self.address_b))
        a_red, b_red = (
            _places(red, x, len(green), absent) for x in (self.address_a, self.address_b)
        )
        in_red, in_green = two_beads & self.red, two_beads & ~self.red
        backgrounds = (
            np.concatenate([a_green[in_red], b_green[in_red]]),
            np.concatenate([a_red[in_green], b_red[in_green]]),
        )
        methylated = np.select([in_red, in_green], [b_red, b_green], a_green)
        unmethylated = np.where(in_green, a_green, a_red)
        found = ((methylated != absent) & (unmethylated != absent)).sum() / max(len(self.probes), 1)
        green_background, red_background = (places[places != absent] for places in backgrounds)
        return Layout(methylated, unmethylated, green_background, red_background, found)


def _places(listed: np.ndarray, wanted: np.ndarray, first: int, absent: int) -> np.ndarray:
    order = np.argsort(listed, kind="stable")
    at = order[np.searchsorted(listed[order], wanted).clip(max=len(listed) - 1)]
    return np.where(listed[at] == wanted, at + first, absent)


def decode(layout: Layout, green: Scan, red: Scan) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Beta, detection p and intensity of each probe; NaN where a bead is absent.

    The p-value is pOOBAH's: the share of the channel's background that is brighter than the
    probe's signal, for whichever of its two signals has the lower share.
    """
    means = np.concatenate([green.means, red.means, np.zeros(1, np.uint16)])
    # One number holds a bead's channel and mean, and so indexes both channels' tail shares.
    levels = means.astype(np.int32)
    levels[len(green.means) :] += _LEVELS
    levels[np.concatenate([green.beads, red.beads, np.zeros(1, np.uint8)]) == 0] = 2 * _LEVELS
    tails = np.concatenate(
        [_tail(means[layout.green_background]), _tail(means[layout.red_background]), [np.nan]]
    ).astype(np.float32)
    signals = np.append(np.tile(np.arange(_LEVELS), 2), np.nan).astype(np.float32)
    m, u = levels.take(layout.methylated), levels.take(layout.unmethylated)
    methylated = signals.take(m)
    intensity = methylated + signals.take(u)
    return methylated / (intensity + _OFFSET), np.minimum(tails.take(m), tails.take(u)), intensity


def _tail(background: np.ndarray) -> np.ndarray:
    """For each possible mean, the share of the background above it."""
    return (len(background) - np.bincount(background, minlength=_LEVELS).cumsum()) / len(background)


def are_swapped(layout: Layout, green: Scan, red: Scan) -> bool:
    """Whether what should be background is much brighter than signal, in both colours."""
    means = np.concatenate([green.means, red.means, np.zeros(1, np.uint16)])
    signal = np.concatenate([means[layout.methylated[::50]], means[layout.unmethylated[::50]]])
    return all(
        means[places[::49]].mean() > signal.mean()
        for places in (layout.green_background, layout.red_background)
    )
