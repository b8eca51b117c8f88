"""A store's manifests: which parts it holds, where each sample lies, and the sample columns."""

import json
import re
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from rmo_dask.cube.folder import Folder
from rmo_dask.cube.ledger import RECORD, Ledger
from rmo_dask.cube.schema import ASSAYS, Assay
from rmo_dask.runtime.errors import InputError
from rmo_dask.runtime.locations import Location

FORMAT, FORMAT_VERSION = "rmo-dask store", 1
MANIFESTS, PARTS, WRITERS = "manifests", "parts", "writers"
PART_NAME = re.compile(r"([0-9a-f]{16})-\d+\.zarr")  # the writer's id, and a count
LEASE_NAME = re.compile(r"([0-9a-f]{16})\.json")
ERASED = json.dumps({"format": FORMAT, "format_version": FORMAT_VERSION, "erased": True}).encode()

_OWN_NAMES = {MANIFESTS: RECORD, PARTS: PART_NAME, WRITERS: LEASE_NAME}
_KINDS = {"text": object, "number": float, "integer": np.int64, "flag": bool}


@dataclass(frozen=True)
class Part:
    """One immutable Zarr group. A part with no samples is there for its annotation."""

    name: str
    samples: int
    features: int
    chunk_samples: int
    layers: tuple[str, ...]
    feature_list: str  # a hash of the ids, so that a list that parts share is read once
    annotation: str  # a hash of the annotation; "" if there is none


def places_table(
    names: Any = (), parts: Any = (), rows: Any = (), prints: Any = ()
) -> pd.DataFrame:
    """For each sample: its part, its row there, and the fingerprint of its values."""
    columns = {
        "part": np.asarray(parts, object),
        "row": np.asarray(rows, np.int64),
        "fingerprint": np.asarray(prints, object),
    }
    return pd.DataFrame(columns, index=pd.Index(names, object, name="sample"))


@dataclass(frozen=True)
class Manifest:
    """One version of a store. Every row of every part is one of its samples."""

    assay: Assay
    version: int = 0
    parts: tuple[Part, ...] = ()
    places: pd.DataFrame = field(default_factory=places_table)
    samples: pd.DataFrame = field(default_factory=lambda: places_table()[[]])  # in that order
    withdrawn: dict[str, str] = field(default_factory=dict)  # hash of name: hash of fingerprint
    # What is to be deleted. It is published first, so that any later writer can finish the job.
    oldest: int = 0  # manifests before this one
    dropped: tuple[str, ...] = ()  # parts that were replaced
    abandoned: tuple[str, ...] = ()  # writers given up for dead, which may publish nothing
    change: dict[str, str] = field(default_factory=dict)  # action, time, writer

    def parts_in_use(self) -> list[Part]:
        """The parts that hold samples, in the order of their first samples."""
        by_name = {part.name: part for part in self.parts}
        return [by_name[name] for name in self.places["part"].unique()]

    def encode(self) -> bytes:
        kinds = {np.dtype(dtype): kind for kind, dtype in _KINDS.items()}
        record = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "assay": self.assay.name,
            "change": self.change,
            "parts": [asdict(part) for part in self.parts],
            "samples": self.places.index.tolist(),
            "places": self.places.to_dict("list"),
            "columns": {
                name: {
                    "kind": kinds[column.dtype],
                    "cells": column.astype(object).where(column.notna(), None).tolist(),
                }
                for name, column in self.samples.items()
            },
            "withdrawn": self.withdrawn,
            "oldest": self.oldest,
            "dropped": self.dropped,
            "abandoned": self.abandoned,
        }
        return json.dumps(record, separators=(",", ":")).encode()


def ledger_of(store: Folder) -> Ledger:
    return Ledger(store / MANIFESTS)


def is_store(location: Location) -> bool:
    """Whether something has been published there."""
    return ledger_of(Folder.at(location)).latest() > 0


def latest(store: Folder) -> Manifest | None:
    """The current manifest, or None if nothing has been published."""
    ledger, erased = ledger_of(store), 0
    while version := ledger.latest():
        content = ledger.read(version)
        if content != ERASED or version == erased:
            return _decode(content, version, store)
        erased = version  # a newer one was published since the listing
    return None


def current(store: Folder) -> Manifest:
    """The current manifest of a store that must exist."""
    if manifest := latest(store):
        return manifest
    found = "is not a store" if store.is_file() or _foreign(store) else "holds no store"
    raise InputError(f"{store} {found}. Make one with: rmo ingest FILE... --store STORE")


def check_writable(store: Folder) -> None:
    """Refuse a place that holds anything but a store, or the beginnings of one."""
    if store.is_file() or (_foreign(store) and not latest(store)):
        raise InputError(
            f"{store} already exists and is not a store. Name a store, or a new or empty folder."
        )


def _foreign(store: Folder) -> bool:
    return any(
        name not in _OWN_NAMES
        or (store / name).is_file()
        or not all(map(_OWN_NAMES[name].fullmatch, _visible(store / name)))
        for name in _visible(store)
    )


def _visible(folder: Folder) -> list[str]:
    return [name for name in folder.names() if not name.startswith(".") and name != "lost+found"]


def _decode(content: bytes, version: int, store: Folder) -> Manifest:
    try:
        record = json.loads(content)
        if record["format"] != FORMAT:
            raise ValueError(record["format"])
        if record["format_version"] <= FORMAT_VERSION:
            return replace(_from_record(record), version=version)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{store}: {MANIFESTS}/{version:08}.json is damaged, or is not a store's manifest. "
            "Restore it from a backup."
        ) from error
    raise InputError(
        f"{store} has store format {record['format_version']}, and this version of rmo-dask "
        f"reads up to format {FORMAT_VERSION}. Upgrade rmo-dask."
    )


def _from_record(record: dict[str, Any]) -> Manifest:
    where = record["places"]
    places = places_table(record["samples"], where["part"], where["row"], where["fingerprint"])
    parts = tuple(Part(**{**part, "layers": tuple(part["layers"])}) for part in record["parts"])
    names = {part.name for part in parts}
    if not all(map(PART_NAME.fullmatch, names)) or not names >= set(where["part"]):
        raise ValueError("a part is misnamed")
    columns = {
        name: np.array(column["cells"], _KINDS[column["kind"]])
        for name, column in record["columns"].items()
    }
    return Manifest(
        assay=ASSAYS[record["assay"]],
        parts=parts,
        places=places,
        samples=pd.DataFrame(columns, index=places.index),
        withdrawn=record["withdrawn"],
        oldest=record["oldest"],
        dropped=tuple(record["dropped"]),
        abandoned=tuple(record["abandoned"]),
        change=record["change"],
    )
