"""`rmo validate`: from a store to a folder of held-out predictions and their figures."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from rmo_dask.analysis.validation import api
from rmo_dask.analysis.validation.result import Validation
from rmo_dask.cube.store import open_store
from rmo_dask.models.load import load_model
from rmo_dask.models.methods import METHODS
from rmo_dask.runtime.locations import Location, redact
from rmo_dask.runtime.outputs import output_folder


def validate(
    store: Location,
    *,
    out: Location,
    method: Sequence[str] = (),
    model: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    by: str = "cohort",
    folds: int = 5,
    seed: int = 0,
    train_on: Sequence[str] = (),
    test_on: Sequence[str] = (),
    where: str | None = None,
    overwrite: bool = False,
) -> Validation:
    """Compare methods on the same folds, or score a finished model, and write the tables."""
    with output_folder(out, overwrite=overwrite) as folder:
        result = api.validate(
            open_store(store, where=where),
            method,
            models={} if model is None else {_name(model): load_model(model)},
            settings=settings,
            by=by,
            folds=folds,
            seed=seed,
            train_on=train_on,
            test_on=test_on,
        )
        result.write(folder)
    return result


def _name(model: Location) -> str:
    name = PurePath(redact(model)).name
    return f"{name} (saved)" if name in METHODS else name
