"""Judging batches: screen their labels, then find the best challenger that the gate lets by."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rmo_dask.cube.samples import is_example, sample_table
from rmo_dask.cube.schema import NO_CALL, NORMAL
from rmo_dask.models.base import Model
from rmo_dask.models.folds import grouped_folds
from rmo_dask.models.training import class_members, train, train_each
from rmo_dask.runner.retraining.batches import Candidate, training_set
from rmo_dask.runner.retraining.gate import Limits, Scores, described, objections
from rmo_dask.runner.retraining.registry import Entry
from rmo_dask.runner.retraining.screening import contradiction, other_name
from rmo_dask.runtime.errors import InputError, listing

log = logging.getLogger(__name__)

_FOLDS = 3


@dataclass(frozen=True)
class Rules:
    method: str
    settings: Any
    most_contradicted: float
    limits: Limits


@dataclass(frozen=True, eq=False)
class Challenger:
    batches: list[Candidate]
    model: Model | None  # None if it could not be trained
    scores: Scores | None
    objections: list[str]


@dataclass(eq=False)
class Trial:
    cube: xr.Dataset
    names: pd.Series  # each usable sample's name, by its hash
    usable: Mapping[str, Entry]  # nothing of the reference's is among them
    standing: Mapping[str, Entry]  # what has been accepted
    reference: xr.Dataset
    current: Model | None
    earlier: Sequence[Mapping[str, int]]  # the scores of the current model's forebears
    rules: Rules
    doubted: dict[Candidate, str] = field(default_factory=dict)
    refused: dict[Candidate, str] = field(default_factory=dict)

    @cached_property
    def bar(self) -> Scores | None:
        return Scores.of(self.current, self.reference) if self.current else None

    def teaches(self, batch: Candidate) -> bool:
        return any(
            key in self.usable and self.standing.get(key) != entry
            for key, entry in batch.samples.items()
        )

    def is_enough(self, batches: Sequence[Candidate]) -> bool:
        """Whether there are two classes of the least size."""
        try:
            return bool(class_members(sample_table(self._training(batches)), quiet=True))
        except InputError:
            return False

    def screened(self, batches: Sequence[Candidate]) -> list[Candidate]:
        """The batches whose labels stand. The others go to `doubted`."""
        for batch in batches:
            if why := self._doubt(batch):
                self.doubted[batch] = why
        left = [batch for batch in batches if batch not in self.doubted]
        known = self.current.card.classes if self.current else {}
        # The current model cannot speak for a class that it has never seen.
        strange = {
            batch: {key for key, entry in self._tumours(batch).items() if entry.label not in known}
            for batch in left
            if not batch.released
        }
        if any(strange.values()) and (table := self._cross_validated(left)) is not None:
            for batch, keys in strange.items():
                own = table[table["sample"].isin(self.names[list(keys)])]
                if why := contradiction(own, self.rules.most_contradicted, "cross-validation"):
                    self.doubted[batch] = why
        return [batch for batch in left if batch not in self.doubted]

    def winner(self, batches: list[Candidate]) -> Challenger | None:
        """With all of `batches` or, if that is refused, with those that pass one after another."""
        whole = self.challenger(batches)
        if not whole.objections:
            return whole
        best, reasons = None, {}
        for batch in batches:
            tried = [*(best.batches if best else ()), batch]
            one = whole if tried == batches else self.challenger(tried)
            if one.objections:
                reasons[batch] = one.objections
            else:
                best = one
        if best is None and whole.model is None and self.current is None:
            raise InputError(whole.objections[0].removeprefix("it cannot be trained: "))
        if best is None and whole.model is None and self.is_enough([]):
            self._trained([])  # if this fails too, the fault is in no batch
        for batch, found in reasons.items():
            self.refused[batch] = f"its challenger was refused: {'; '.join(found)}"
        return best

    def challenger(self, batches: list[Candidate]) -> Challenger:
        title = listing(batch.name for batch in batches) or "no new batch"
        log.info("Training a challenger with %s.", title)
        try:
            model = self._trained(batches)
        except InputError as error:
            return Challenger(batches, None, None, [f"it cannot be trained: {error}"])
        scores = Scores.of(model, self.reference)
        found = objections(scores, self.bar, self.earlier, self.rules.limits)
        log.info("On the reference set it has %s.", described(scores.totals))
        # No objection: the gate guards the reference's classes, and a person withdrew any other.
        if self.bar and (lost := sorted(self.bar.known - scores.known)):
            log.warning("It no longer knows %s.", listing(lost))
        if found:
            log.warning("Refused the challenger with %s: %s.", title, "; ".join(found))
        return Challenger(batches, model, scores, found)

    def _trained(self, batches: Sequence[Candidate]) -> Model:
        return train(self._training(batches), self.rules.method, self.rules.settings)

    def _doubt(self, batch: Candidate) -> str:
        tumours = self._tumours(batch)
        if any(entry.label == NO_CALL for entry in tumours.values()):
            return f'"{NO_CALL}" cannot be a label'
        if batch.released or self.current is None or not tumours:
            return ""
        cube = self._labelled(tumours)
        table = self.current.predict(cube).assign(label=cube["label"].to_numpy())
        known = table["label"].isin(list(self.current.card.classes))
        return contradiction(
            table[known], self.rules.most_contradicted, "the current model"
        ) or other_name(table[~known], set(self.reference["label"].to_numpy()))

    def _cross_validated(self, batches: Sequence[Candidate]) -> pd.DataFrame | None:
        """Each tumour, by a model of other patients that knows its label. None if too few."""
        cube = self._training(batches)
        samples = sample_table(cube)
        try:
            folds = grouped_folds(samples, by="patient", folds=_FOLDS)
            for rows, _ in folds:
                class_members(samples.iloc[rows], quiet=True)
            log.info("Checking labels that no model knows yet, by cross-validation.")
            selections = [rows for rows, _ in folds]
            models = train_each(cube, selections, self.rules.method, self.rules.settings)
        except InputError:
            return None
        tables = []
        for model, (_, rows) in zip(models, folds, strict=True):
            tested = samples.iloc[rows]
            rows = rows[is_example(tested) & tested["label"].isin(list(model.card.classes))]
            labels = samples["label"].to_numpy()[rows]
            tables.append(model.predict(cube.isel(sample=rows)).assign(label=labels))
        return pd.concat(tables, ignore_index=True)

    def _tumours(self, batch: Candidate) -> dict[str, Entry]:
        return {
            key: entry
            for key, entry in batch.samples.items()
            if key in self.usable and entry.sample_type != NORMAL
        }

    def _training(self, batches: Sequence[Candidate]) -> xr.Dataset:
        return self._labelled(training_set(self.standing, batches, self.usable))

    def _labelled(self, entries: Mapping[str, Entry]) -> xr.Dataset:
        """Those samples, with the labels and types that `entries` give them."""
        told = {
            name: ("sample", np.array([getattr(e, name) for e in entries.values()], object))
            for name in ("label", "sample_type")
        }
        rows = self.cube.get_index("sample").get_indexer(self.names[list(entries)])
        return self.cube.isel(sample=rows).assign_coords(told)
