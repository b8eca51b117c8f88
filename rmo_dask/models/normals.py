"""Withholding a call from a sample that is more like normal tissue than like its class.

Methods that learn from tumours alone name a normal's tissue as readily as a tumour's. This check
compares within-sample ranks, so it holds across arrays, and it never changes `best`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

_LEAST_OBSERVED = 0.8  # of the features, for a normal to be learnt from
_REASON = "may be normal tissue, or mostly so (it is nearer to the normals than to {} tumours)"


@dataclass(frozen=True, eq=False)
class Normals:
    columns: np.ndarray  # positions among the model's features
    centres: np.ndarray  # mean ranks: a row for each class in sorted order, then for each tissue

    @classmethod
    def fit(
        cls, columns: np.ndarray, classes: Sequence[np.ndarray], tissues: Sequence[np.ndarray]
    ) -> Self | None:
        """From samples × `columns` for each class, and for each tissue's normals."""
        whole = [own[np.isfinite(own).mean(axis=1) >= _LEAST_OBSERVED] for own in tissues]
        if not (whole := [own for own in whole if len(own)]):
            return None
        centres = np.array([_ranks(own).mean() for own in (*classes, *whole)], np.float32)
        shared = np.isfinite(centres).all(axis=0)
        return cls(columns[shared], centres[:, shared])

    def withhold(
        self, scores: pd.DataFrame, values: np.ndarray, labels: Iterable[str]
    ) -> pd.DataFrame:
        """A table from `Model.score`, with a reason for each call that a normal would explain."""
        classes = pd.Index(sorted(labels))
        rows = np.flatnonzero(scores["reason"] == "")
        best = classes.get_indexer(scores["best"].iloc[rows])
        likeness = self._correlations(values[np.ix_(rows, self.columns)])
        normal = likeness[:, len(classes) :].max(axis=1) > likeness[np.arange(len(rows)), best]
        reasons = scores["reason"].to_numpy(object, copy=True)
        reasons[rows[normal]] = [_REASON.format(label) for label in classes[best[normal]]]
        return scores.assign(reason=reasons)

    def arrays(self) -> dict[str, np.ndarray]:
        return {"normal_columns": self.columns, "normal_centres": self.centres}

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray], classes: int, features: int) -> Self | None:
        if "normal_columns" not in arrays:
            return None
        columns, centres = arrays["normal_columns"], arrays["normal_centres"]
        if not (
            columns.dtype.kind in "iu"
            and ((columns >= 0) & (columns < features)).all()
            and centres.ndim == 2
            and centres.shape[1:] == columns.shape
            and len(centres) > classes
            and np.isfinite(centres).all()
        ):
            raise ValueError("its normal tissues do not match its features")
        return cls(columns, centres)

    @np.errstate(invalid="ignore", divide="ignore")
    def _correlations(self, values: np.ndarray) -> np.ndarray:
        """Samples × centres: Pearson's r over each sample's own features, up to its own scale."""
        ranks, centres = _ranks(values), self.centres.T.astype(float)
        seen = ranks.notna().to_numpy(float)
        deviations = np.nan_to_num(ranks.sub(ranks.mean(axis=1), axis=0).to_numpy())
        squares = seen @ centres**2 - (seen @ centres) ** 2 / seen.sum(axis=1, keepdims=True)
        return deviations @ centres / np.sqrt(squares)


def assumption(knows_normals: bool) -> str:
    """What a model's card says of normal tissue."""
    if knows_normals:
        return "This model may call normal tissue, above all of a kind that it was not trained on."
    return (
        "This model assumes that each sample is a tumour: "
        "it cannot tell a tumour from the normal tissue that it came from."
    )


def _ranks(values: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(values).rank(axis=1, pct=True)
