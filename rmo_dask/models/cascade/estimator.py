"""The cascade as a scikit-learn estimator."""

from collections.abc import Sequence
from typing import Any

from rmo_dask.models.cascade.plan import PAPER_LATER_THRESHOLD, PAPER_THRESHOLD
from rmo_dask.models.estimator import PairClassifier


class CascadeClassifier(PairClassifier):
    """The cascade of Liu et al., on lists of reversal pairs that `fit` finds.

    Parameters
    ----------
    gate
        The class that is compared with every other. It may be left out if there is a "glioma".
    recheck
        The class whose results are redone on its own lists, or "none".
        With the paper's labels it is "lung".
    tiebreak
        Two classes that one more list decides between, or "none".
        With the paper's labels it is ("colorectum", "stomach").
    threshold, recheck_threshold, tiebreak_threshold
        For each step, the share of a class that a pair's order must exceed.
    """

    method = "cascade"

    def __init__(
        self,
        gate: Any = None,
        *,
        recheck: Any = None,
        tiebreak: Sequence[Any] | None = None,
        threshold: float = PAPER_THRESHOLD,
        recheck_threshold: float = PAPER_LATER_THRESHOLD,
        tiebreak_threshold: float = PAPER_LATER_THRESHOLD,
    ) -> None:
        self.gate = gate
        self.recheck = recheck
        self.tiebreak = tiebreak
        self.threshold = threshold
        self.recheck_threshold = recheck_threshold
        self.tiebreak_threshold = tiebreak_threshold
