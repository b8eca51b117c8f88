"""The pair lists that Liu et al. released, as a model."""

import gzip
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from rmo_dask.cube.schema import METHYLATION
from rmo_dask.models.base import Card, Model
from rmo_dask.models.cascade.model import CascadeModel, card_for
from rmo_dask.models.cascade.plan import (
    PAPER_GATE,
    PAPER_ORDER,
    PAPER_RECHECK,
    PAPER_TIEBREAK,
    Plan,
)
from rmo_dask.models.file import FORMAT_VERSION, read_model, write_model
from rmo_dask.runtime.errors import InputError
from rmo_dask.sources.pinned import PAIR_LISTS, cached, fetch_pinned

# Together these hold the lists in the order of the paper's plan.
_FILES = [PAIR_LISTS[name] for name in ("GM_reversal_pair", "LC_reversal_pair", "CRC_GC_pair")]
_CACHED = f"published-{FORMAT_VERSION}-{'-'.join(file.blob[:8] for file in _FILES)}.rmo"

# R writes a character vector as its type and length, then each string's flags, length and bytes.
_COLUMN = re.compile(rb"\0\0\0\x10(.{4})(?=\0\x04\0\x09\0\0\0\x0acg\d{8})", re.DOTALL)
_STRING = np.dtype([("header_and_cg", "V10"), ("digits", "<u8")])


def published_model() -> Model:
    """Downloaded and converted on first use. A damaged conversion is made again."""
    path = cached(_CACHED, _write)
    try:
        with path.open("rb") as file:
            model = read_model(file, str(path))
    except (InputError, OSError):
        with suppress(OSError):
            path.unlink()
        return _convert()
    model.card = _card()  # the cache outlives changes to the card's wording
    return model


def _card() -> Card:
    plan = Plan((*PAPER_ORDER, PAPER_GATE), PAPER_GATE, PAPER_RECHECK, PAPER_TIEBREAK)
    origin = f"The pair lists of Liu et al., from {_FILES[0].repository} at {_FILES[0].commit[:7]}."
    return replace(
        card_for(plan, METHYLATION, dict.fromkeys(sorted(plan.classes), 0), [origin]),
        validation={
            "design": "As Liu et al. report it, on independent cohorts and with no no-call: 88% of "
            "breast tumours were classified rightly, and over 93% of each other non-glioma class."
        },
    )


def _write(target: Path) -> None:
    model = _convert()
    with target.open("wb") as file:
        write_model(model, file)


def _convert() -> CascadeModel:
    columns = [column for file in _FILES for column in _probe_columns(fetch_pinned(file))]
    positions, digits = pd.factorize(np.concatenate(columns))
    names = np.char.add("cg", digits.view("S8").astype(str))
    order = np.argsort(names)
    numbered = np.split(np.argsort(order)[positions], np.cumsum([len(c) for c in columns])[:-1])
    lists = [np.stack(ends) for ends in zip(numbered[::2], numbered[1::2], strict=True)]
    return CascadeModel.on_used_features(_card(), pd.Index(names[order]), lists)


def _probe_columns(path: Path) -> list[np.ndarray]:
    """Each column of ids in a pinned .RData file, as the eight bytes that follow "cg".

    The checksum fixes the layout, so the columns are viewed in place. A general reader builds 1.5
    million strings, and takes a hundred times as long.
    """
    content = gzip.decompress(path.read_bytes())
    columns, start = [], 0
    while found := _COLUMN.search(content, start):
        strings = np.frombuffer(content, _STRING, int.from_bytes(found[1]), found.end())
        columns.append(strings["digits"])
        start = found.end() + strings.nbytes
    return columns
