"""Whether to call a sample, and the reason when not."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
import pandas as pd

from rmo_dask.models.weighted.calibration import Calibration
from rmo_dask.models.weighted.scorer import Reading

LEAST_COVERAGE = 0.02  # calibration goes no lower
LEAST_PAIRS = 12
MOST_DRIFT = 0.35  # of the way to a class's few normals
_SHARED = 1 / 3  # a runner-up with this much of the remaining probability is named


@dataclass(frozen=True)
class Rules:
    labels: Sequence[str]
    calibration: Calibration
    limits: np.ndarray  # of discord, for each class
    most_normal: float  # the probability of normal tissue above which a sample is not called
    threshold: float
    pairs: int
    refusal: str = ""  # why the model may call nothing at all

    def table(self, reading: Reading) -> pd.DataFrame:
        """The columns of `Model.score`."""
        blank = reading.ordered == 0
        shares = self.calibration.probabilities(reading)
        shares[blank] = 1 / len(self.labels)
        normal = self.calibration.normal(reading)
        reasons = [
            self._shortage(coverage, ordered) or self.refusal or self._doubt(coverage, *sample)
            for coverage, ordered, *sample in zip(
                reading.coverage,
                reading.ordered,
                shares,
                reading.discord,
                reading.drift,
                normal,
                strict=True,
            )
        ]
        best = np.array(self.labels, object)[shares.argmax(axis=1)]
        return pd.DataFrame(
            {
                "best": np.where(blank, "", best),
                "score": np.where(blank, np.nan, shares.max(axis=1)),
                "coverage": reading.coverage,
                "reason": np.array(reasons, object),
                **{f"p_{label}": shares[:, at] for at, label in enumerate(self.labels)},
            }
        )

    def _shortage(self, coverage: float, ordered: float) -> str:
        least = ceil(max(LEAST_COVERAGE * self.pairs, min(LEAST_PAIRS, self.pairs / 2)))
        for share, state in ((coverage, "observed"), (ordered, "observed and not tied")):
            if (count := round(share * self.pairs)) < least:
                return (
                    f"too few probes: {count:,} of the model's {self.pairs:,} pairs are {state}, "
                    f"and a call needs {least:,}"
                )
        return ""

    def _doubt(
        self,
        coverage: float,
        shares: np.ndarray,
        discord: np.ndarray,
        drift: np.ndarray,
        normal: float,
    ) -> str:
        """Every doubt that applies, the gravest first."""
        best = int(shares.argmax())
        unlike = _unlike(self.labels[best], discord[best], self.limits[best])
        healthy = _healthy(self.labels[best], drift[best], normal, self.most_normal)
        return "; ".join(filter(None, [unlike, healthy, self._unsure(coverage, shares)]))

    def _unsure(self, coverage: float, shares: np.ndarray) -> str:
        # With gaps, more samples lie just above any threshold, so calls would be right less often.
        needed = 1 - (1 - self.threshold) * np.sqrt(coverage)
        score = shares.max()
        if score >= needed:
            return ""
        first, second = np.argsort(-shares, kind="stable")[:2]
        best, runner_up = (f"{self.labels[at]} ({_percent(shares[at])})" for at in (first, second))
        shared = shares[second] >= _SHARED * (1 - score) and score < self.threshold
        found = f"split between {best} and {runner_up}" if shared else f"{best} at best"
        bar = f"a call needs {ceil(round(100 * needed, 6))}%"
        gaps = f" with {coverage:.0%} of the pairs observed" if score >= self.threshold else ""
        return f"low confidence: {found}, and {bar}{gaps}"


def _unlike(best: str, discord: float, limit: float) -> str:
    if discord <= limit:
        return ""
    return (
        f"unlike every trained class: it breaks {discord:.1%} of the stable pairs of the nearest, "
        f"{best}, whose limit is {limit:.1%}"
    )


def _healthy(best: str, drift: float, normal: float, most_normal: float) -> str:
    if normal > most_normal:
        return f"may be normal tissue, or mostly so (probability {_percent(normal)})"
    if drift > MOST_DRIFT:
        return f"may be normal tissue, or mostly so (it resembles the normal {best} samples)"
    return ""


def _percent(share: float) -> str:
    """Rounded down, so that a score under the threshold never reads as equal to it."""
    return f"{int(share * 100)}%"
