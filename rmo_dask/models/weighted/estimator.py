"""The weighted model as a scikit-learn classifier."""

from typing import Any

import numpy as np

from rmo_dask.models.estimator import PairClassifier


class WeightedPairClassifier(PairClassifier):
    """A calibrated logistic model on the within-sample order of pairs of features.

    A setting left as None takes its default: `pairs` for every two classes in each fold, the
    `threshold` of probability for a call, the `folds` held out for calibration, and the `seed`.
    Give `fit` a Dataset for it to hold out cohorts and patients, and to learn from normals.
    """

    method = "weighted"

    def __init__(
        self,
        *,
        pairs: int | None = None,
        threshold: float | None = None,
        folds: int | None = None,
        seed: int | None = None,
    ) -> None:
        self.pairs = pairs
        self.threshold = threshold
        self.folds = folds
        self.seed = seed

    def predict_proba(self, X: Any) -> np.ndarray:
        """Samples × `classes_`. A class that was too small to learn has probability 0."""
        table = self.predict_table(X)
        columns = [f"p_{label}" for label in self.classes_.astype(str)]
        return table.reindex(columns=columns, fill_value=0.0).to_numpy(float)
