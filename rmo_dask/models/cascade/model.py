"""A fitted cascade: its lists of reversal pairs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd

from rmo_dask.cube.schema import Assay
from rmo_dask.models.base import Card, Evidence, Model
from rmo_dask.models.cascade.calling import Verdicts, call_threshold, judge
from rmo_dask.models.cascade.plan import NOBODY, STEPS, Plan
from rmo_dask.models.cascade.votes import Votes, count_votes
from rmo_dask.models.normals import Normals, assumption
from rmo_dask.runtime.errors import listing

_PATH_COLUMNS = ["step", "list", "pairs", "of", "independent", "similarity", "favours", "result"]


def card_for(
    plan: Plan,
    assay: Assay,
    classes: dict[str, int],
    notes: list[str],
    *,
    knows_normals: bool = False,
) -> Card:
    assumptions = [
        assumption(knows_normals),
        f"It knows only {listing(classes, 40)}; "
        "a tumour from a similar tissue may be called as one of these.",
    ]
    threshold = call_threshold(plan)
    return Card("cascade", assay.name, classes, plan.settings(), threshold, assumptions, notes)


class CascadeModel(Model):
    def __init__(
        self,
        card: Card,
        features: pd.Index,
        lists: Sequence[np.ndarray],
        limits: np.ndarray | None = None,
        normals: Normals | None = None,
    ) -> None:
        """`lists` follows the plan's order. Each is 2 × pairs: higher, then lower feature.

        `limits`, for the plan's classes, and `normals` need training samples to be learnt from.
        """
        self.card = card
        self.features = features
        self.plan = Plan.from_settings(card.classes, card.settings)
        self.lists = list(lists)
        self.sizes = np.array([pairs.shape[1] for pairs in lists])
        self.limits = np.zeros(len(self.plan.classes)) if limits is None else limits
        self.normals = normals

    @classmethod
    def on_used_features(
        cls,
        card: Card,
        ids: pd.Index,
        lists: Sequence[np.ndarray],
        limits: np.ndarray | None = None,
        normals: Normals | None = None,
    ) -> Self:
        """From positions in `ids`, keeping only the ids that they name."""
        used = np.zeros(len(ids), bool)
        for pairs in lists:
            used[pairs] = True
        if normals:
            used[normals.columns] = True
        renumbered = (np.cumsum(used) - 1).astype(np.min_scalar_type(used.sum()))
        normals = normals and replace(normals, columns=renumbered[normals.columns])
        return cls(card, ids[used], [renumbered[pairs] for pairs in lists], limits, normals)

    def score(self, values: np.ndarray, depth: np.ndarray | None = None) -> pd.DataFrame:
        votes, verdicts = self._judged(values, depth)
        best = verdicts.path[-1]
        leading = pd.DataFrame(
            {
                "best": self._labels(best),
                "score": np.where(best == NOBODY, 0, verdicts.scores[np.arange(len(best)), best]),
                "coverage": votes.pairs.sum(axis=1) / self.sizes.sum(),
                "reason": np.array(verdicts.reasons, object),
            }
        )
        if self.normals:
            leading = self.normals.withhold(leading, values, self.card.classes)
        return pd.concat(
            [leading, pd.DataFrame(votes.shares()[1], columns=self.plan.names)], axis=1
        )

    def evidence(self, values: np.ndarray, depth: np.ndarray | None = None) -> Evidence:
        votes, verdicts = self._judged(values[None], None if depth is None else depth[None])
        scores = pd.Series(verdicts.scores[0], index=list(self.plan.classes))
        return Evidence(scores, "Path through the cascade", self._path(votes, verdicts.path[:, 0]))

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            "features": self.features.to_numpy(str),
            "sizes": self.sizes,
            "pairs": np.concatenate(self.lists, axis=1),
            "limits": self.limits,
            **(self.normals.arrays() if self.normals else {}),
        }

    @classmethod
    def restore(cls, card: Card, arrays: Mapping[str, np.ndarray]) -> Self:
        features, sizes, pairs = pd.Index(arrays["features"]), arrays["sizes"], arrays["pairs"]
        if pairs.shape != (2, sizes.sum()) or sizes.min() < 1:
            raise ValueError("its pairs do not fill its lists")
        if pairs.dtype.kind != "u" or pairs.max() >= len(features):
            raise ValueError("a pair names a feature that the model lacks")
        lists, limits = np.split(pairs, np.cumsum(sizes)[:-1], axis=1), arrays["limits"]
        normals = Normals.restore(arrays, len(card.classes), len(features))
        model = cls(card, features, lists, limits, normals)
        if len(sizes) != len(model.plan.lists) or np.isfinite(limits).sum() != len(card.classes):
            raise ValueError("its lists do not match its classes")
        return model

    def pairs(self) -> pd.DataFrame:
        higher, lower = self.features.to_numpy()[np.concatenate(self.lists, axis=1)]
        class_a, class_b = self._labels(self.plan.ends).repeat(self.sizes, axis=1)
        return pd.DataFrame(
            {"higher": higher, "lower": lower, "class_a": class_a, "class_b": class_b}
        )

    def _judged(self, values: np.ndarray, depth: np.ndarray | None) -> tuple[Votes, Verdicts]:
        votes = count_votes(values, self.lists, depth)
        return votes, judge(self.plan, self.sizes, votes, self.card.threshold, self.limits)

    def _labels(self, classes: np.ndarray) -> np.ndarray:
        return np.array([*self.plan.classes, ""], object)[classes]  # NOBODY is the last

    def _path(self, votes: Votes, path: np.ndarray) -> pd.DataFrame:
        """The lists of each step that the sample took, and others that bear on its answer."""
        first, second = (shares[0] for shares in votes.shares())
        gate, recheck, tiebreak = map(self.plan.columns, range(len(STEPS)))
        reached = (
            gate,
            recheck[self.plan.ends[0, recheck] == path[0]],
            tiebreak[(self.plan.ends[:, tiebreak] == path[1]).any(axis=0)],
        )
        shown = [
            (step, column, result)
            for step, columns, result in zip(STEPS, reached, path, strict=True)
            for column in columns
        ]
        own = np.flatnonzero((self.plan.ends == path[-1]).any(axis=0))
        shown += [
            ("no-call rule", at, path[-1]) for at in np.setdiff1d(own, np.concatenate(reached))
        ]
        favoured = np.select([first > second, second > first], list(self.plan.ends), NOBODY)
        rows = [
            (
                step,
                self.plan.names[column],
                votes.pairs[0, column],
                self.sizes[column],
                round(votes.independent[0, column], 1),
                second[column],
                self._labels(favoured[column]),
                self._labels(result),
            )
            for step, column, result in shown
        ]
        return pd.DataFrame(rows, columns=_PATH_COLUMNS)
