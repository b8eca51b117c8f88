"""Whether a challenger may replace the current model, going by the reference set."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import ceil, floor
from typing import Self

import pandas as pd
import xarray as xr

from rmo_dask.models.base import Model
from rmo_dask.models.metrics import is_called
from rmo_dask.runtime.errors import listing


@dataclass(frozen=True)
class Limits:
    """Each is a share of the reference set, or of one of its classes."""

    tolerance: float
    call_tolerance: float
    class_drop: float
    least_accuracy: float


@dataclass(frozen=True, eq=False)
class Scores:
    """Counts by reference class. A class that the model lacks counts as errors."""

    classes: pd.DataFrame  # samples, right, right_calls, wrong_calls
    known: frozenset[str]

    @classmethod
    def of(cls, model: Model, reference: xr.Dataset) -> Self:
        table, labels = model.predict(reference), reference["label"].to_numpy()
        right, called = table["best"].to_numpy() == labels, is_called(table)
        counts = {"right": right, "right_calls": right & called, "wrong_calls": called & ~right}
        classes = pd.DataFrame({"samples": 1, **counts}).groupby(labels).sum()
        return cls(classes, frozenset(model.card.classes))

    @property
    def totals(self) -> dict[str, int]:
        return {str(name): int(count) for name, count in self.classes.sum().items()}


def described(totals: Mapping[str, int]) -> str:
    return (
        f"{totals['right']:,} of {totals['samples']:,} right, with {totals['right_calls']:,} right "
        f"and {totals['wrong_calls']:,} wrong calls"
    )


def objections(
    challenger: Scores,
    current: Scores | None,
    earlier: Iterable[Mapping[str, int]],
    limits: Limits,
) -> list[str]:
    """`earlier` are the totals of the current model's forebears on the same reference set.

    The bar is the best of them all, or small losses could add up from one version to the next.
    """
    if current is None:
        return _of_first(challenger, limits)
    own, past = challenger.totals, pd.DataFrame([current.totals, *earlier])
    slack = floor(round(limits.tolerance * own["samples"], 6))
    call_slack = ceil(round(limits.call_tolerance * own["samples"], 6))
    found = []
    if own["right"] < (bar := past["right"].max()) - slack:
        found.append(f"right answers fall from {bar:,} to {own['right']:,}")
    if own["wrong_calls"] > (bar := past["wrong_calls"].min()) + slack:
        found.append(f"wrong calls rise from {bar:,} to {own['wrong_calls']:,}")
    if own["right_calls"] < (bar := past["right_calls"].max()) - call_slack:
        found.append(f"right calls fall from {bar:,} to {own['right_calls']:,}")
    return [*found, *_collapses(challenger.classes, current.classes, limits.class_drop)]


def _collapses(after: pd.DataFrame, before: pd.DataFrame, most: float) -> list[str]:
    """One sample is no collapse, unless it was the class's last."""
    found = {}
    for column, words in (("right_calls", "right calls"), ("right", "right answers")):
        drop = before[column] - after[column]
        fallen = (drop > most * after["samples"]) & ((drop > 1) | (after[column] == 0))
        for label in after.index[fallen]:
            was, now = before.at[label, column], after.at[label, column]
            found[label] = f"{words} for {label} fall from {was:,} to {now:,}"
    return list(found.values())


def _of_first(challenger: Scores, limits: Limits) -> list[str]:
    shared = challenger.classes[challenger.classes.index.isin(challenger.known)]
    if len(shared) < 2:
        return [
            f"the reference set has under two of its classes ({listing(sorted(challenger.known))})"
        ]
    rates = shared["right"] / shared["samples"]
    if rates.mean() < limits.least_accuracy:
        return [f"its balanced accuracy of {rates.mean():.2f} is under {limits.least_accuracy:g}"]
    return []
