"""Predict the origin of the samples in files, folders and stores."""

import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from rmo_dask.cube.batch import Batch
from rmo_dask.cube.samples import with_standard_columns
from rmo_dask.cube.schema import NO_CALL
from rmo_dask.models.base import RESEARCH_USE, Model
from rmo_dask.models.load import load_model
from rmo_dask.models.methods import PUBLISHED
from rmo_dask.prep.quality import assess
from rmo_dask.readers.files import read_files
from rmo_dask.readers.options import ReadOptions
from rmo_dask.runtime.errors import InputError, counted, listing
from rmo_dask.runtime.locations import Location, is_url, redact
from rmo_dask.runtime.outputs import output_file
from rmo_dask.runtime.tables import write_table

if TYPE_CHECKING:
    import xarray as xr

log = logging.getLogger(__name__)

OnError = Callable[[Location, InputError], None]

_DECIMALS = 6


@dataclass(frozen=True)
class Predicted:
    """The samples of one file or store, and their rows of the prediction table."""

    samples: "Batch | xr.Dataset"
    table: pd.DataFrame


def predict(
    inputs: Sequence[Location],
    *,
    model: Location = PUBLISHED,
    out: Location | None = None,
    where: str | None = None,
    samples: Location | None = None,
    label_column: str | None = None,
    label_map: Mapping[str, str] | None = None,
    annotation: Location | None = None,
    genome: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write the prediction table to `out`, or else to stdout.

    If some inputs are bad, the others are answered first, and then InputError names the bad ones.
    """
    options = ReadOptions(samples, label_column, label_map, annotation, genome)
    errors: list[InputError] = []
    with nullcontext() if out is None else output_file(out, overwrite=overwrite) as path:
        _check_inputs(inputs, options)
        loaded = load_model(model)
        parts = predictions(loaded, inputs, options, where, lambda _, error: errors.append(error))
        tables = [part.table for part in parts]
        if not tables:
            raise _joined(errors) if errors else _no_samples(inputs, where)
        table = pd.concat(tables, ignore_index=True).round(_DECIMALS)
        if path is None and sys.stdout.isatty():
            print(readable(table))
        else:
            write_table(table, path or sys.stdout)
    called = (table["call"] != NO_CALL).sum()
    written = "" if out is None else f" Wrote {redact(out)}."
    log.info("Called %s of %s.%s", f"{called:,}", counted(len(table), "sample"), written)
    log.info(" ".join([*loaded.card.assumptions, RESEARCH_USE]))
    if errors:
        raise _joined(errors)


def predictions(
    model: Model,
    inputs: Sequence[Location],
    options: ReadOptions | None = None,
    where: str | None = None,
    on_error: OnError | None = None,
) -> Iterator[Predicted]:
    """Predict for each file and store in turn. A bad one raises, unless `on_error` is given."""
    report = on_error or _reraise
    for are_stores, group in groupby(inputs, _is_store):
        if are_stores:
            yield from _of_stores(model, list(group), where, report)
        else:
            yield from _of_files(model, list(group), options or ReadOptions(), where, report)


def readable(table: pd.DataFrame) -> str:
    """The leading columns, aligned for a terminal."""
    shown = table[["sample", "call", "best"]].assign(
        score=table["score"].map("{:.2f}".format),
        coverage=table["coverage"].map("{:.0%}".format),
        reason=table["reason"],
    )
    rows = [list(map(_printable, row)) for row in (shown.columns, *shown.to_numpy())]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _printable(cell: object) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in str(cell))


def _of_files(
    model: Model, paths: list[Location], options: ReadOptions, where: str | None, report: OnError
) -> Iterator[Predicted]:
    for batch in read_files(paths, options, on_error=report):
        chosen = _matching(assess(batch), where)
        if not len(chosen.samples):
            continue
        try:
            yield Predicted(chosen, model.predict(chosen))
        except InputError as error:
            report(batch.source, error)


def _of_stores(
    model: Model, stores: list[Location], where: str | None, report: OnError
) -> Iterator[Predicted]:
    from rmo_dask.cube.store import open_store

    for store in stores:
        try:
            cube = open_store(store, where=where)
            yield Predicted(cube, model.predict(cube))
        except InputError as error:
            named = redact(store) in str(error)
            report(store, error if named else InputError(f"{redact(store)}: {error}"))


def _matching(batch: Batch, where: str | None) -> Batch:
    if where is None:
        return batch
    from rmo_dask.cube.where import matches

    rows = matches(with_standard_columns(batch.samples), where)
    layers = {name: layer[rows] for name, layer in batch.layers.items()}
    return replace(batch, values=batch.values[rows], samples=batch.samples[rows], layers=layers)


def _is_store(location: Location) -> bool:
    if is_url(location):
        return True
    if not Path(location).is_dir():
        return False
    from rmo_dask.cube.manifest import is_store

    return is_store(location)


def _check_inputs(inputs: Sequence[Location], options: ReadOptions) -> None:
    """Mistakes that need no model are found before one is downloaded."""
    if not any(is_url(location) or os.path.lexists(location) for location in inputs):
        raise InputError(f"There is no file, folder or store at {_names(inputs)}.")
    if options.samples is not None and all(map(_is_store, inputs)):
        raise InputError(
            "--samples describes files, and a store keeps its own sample columns. "
            "To change them, use `rmo store relabel STORE SHEET`."
        )


def _reraise(location: Location, error: InputError) -> None:
    raise error


def _names(inputs: Sequence[Location]) -> str:
    return listing(map(redact, inputs))


def _no_samples(inputs: Sequence[Location], where: str | None) -> InputError:
    filtered = "" if where is None else f' that match --where "{where}"'
    return InputError(f"Found no samples in {_names(inputs)}{filtered}.")


def _joined(errors: list[InputError]) -> InputError:
    if len(errors) == 1:
        return errors[0]
    return InputError("\n  ".join([f"{len(errors):,} inputs got no answer:", *map(str, errors)]))
