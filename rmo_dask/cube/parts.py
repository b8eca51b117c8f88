"""Reading a store's parts.

Values are uncompressed float32 in chunks of whole samples, so any run of samples is one byte
range that is read straight into its place. Zarr's reader would copy it, and would take a deleted
chunk for missing values.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd

from rmo_dask.cube.folder import Folder
from rmo_dask.cube.manifest import PARTS, Manifest, Part, latest
from rmo_dask.cube.schema import UNPLACED, Assay
from rmo_dask.runtime.errors import InputError, SetupError

FLOAT = np.dtype("<f4")


class PartReplacedError(SetupError):
    """The store was compacted, or a sample withdrawn, after it was opened."""


def read_rows(
    store: Folder, part: Part, variable: str, rows: np.ndarray, out: np.ndarray, at: np.ndarray
) -> None:
    """Read the part's `rows` into the rows `at` of `out`, starting at its first column."""
    chunks, within = np.divmod(rows, part.chunk_samples)
    follows = (np.diff(rows) == 1) & (np.diff(at) == 1) & (np.diff(chunks) == 0)
    starts = np.flatnonzero(np.r_[True, ~(follows & (out.shape[1] == part.features))])
    ranges = [
        (
            f"{variable}/c/{chunks[start]}/0",
            int(within[start]) * part.features * FLOAT.itemsize,
            out[at[start] : at[stop - 1] + 1, : part.features].data.cast("B"),
        )
        for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True)
    ]
    with _reading(store, part) as folder:
        folder.read_into(ranges)


def read_features(store: Folder, part: Part, assay: Assay) -> pd.Index:
    return pd.Index(_read_column(store, part, assay.dim), object)


def feature_lists(store: Folder, parts: Iterable[Part], assay: Assay) -> dict[str, pd.Index]:
    """The parts' ids by `Part.feature_list`, each list read once."""
    distinct = {part.feature_list: part for part in parts}
    return {key: read_features(store, part, assay) for key, part in distinct.items()}


def union(lists: Sequence[pd.Index]) -> pd.Index:
    """Every id, in the order in which they first appear."""
    joined = lists[0] if lists else pd.Index([], object)
    for ids in lists[1:]:
        if len(new := ids[joined.get_indexer(ids) < 0]):
            joined = joined.append(new)
    return joined


def read_annotation(
    store: Folder, manifest: Manifest, features: pd.Index, lists: dict[str, pd.Index]
) -> pd.DataFrame | None:
    """The annotation of `features`: for each, that of the earliest part that places it.

    `lists` holds the id lists that have been read already.
    """
    distinct = {(p.feature_list, p.annotation): p for p in manifest.parts if p.annotation}
    if not distinct:
        return None
    columns = {
        name: np.full(len(features), blank, object if blank == "" else np.int64)
        for name, blank in UNPLACED.items()
    }
    unplaced = np.ones(len(features), bool)
    for (key, _), part in distinct.items():
        ids = lists[key] if key in lists else read_features(store, part, manifest.assay)
        positions = np.arange(len(ids)) if ids is features else features.get_indexer(ids)
        wanted = (positions >= 0) & unplaced[positions]
        if wanted.any():
            for name, column in columns.items():
                column[positions[wanted]] = _read_column(store, part, name)[wanted]
            unplaced = columns["chromosome"] == ""
        if not unplaced.any():
            break
    return pd.DataFrame(columns, index=features, copy=False)


def _read_column(store: Folder, part: Part, name: str) -> np.ndarray:
    from numcodecs import VLenUTF8, Zstd

    with _reading(store, part) as folder:
        content = folder.read(f"{name}/c/0")
        try:
            plain = Zstd().decode(content)
        except RuntimeError as error:
            raise EOFError(name) from error
    return np.frombuffer(plain, "<i8") if name == "position" else VLenUTF8().decode(plain)


@contextmanager
def _reading(store: Folder, part: Part) -> Iterator[Folder]:
    try:
        yield store / PARTS / part.name
    except (FileNotFoundError, EOFError) as error:
        manifest = latest(store)
        if manifest is None:
            raise SetupError(
                f"{store} cannot be seen from here. Workers need it on a shared disk or S3."
            ) from error
        if part not in manifest.parts:
            raise PartReplacedError(
                f"{store} was compacted, or a sample was withdrawn, while it was being read. "
                "Run the command again."
            ) from error
        raise InputError(
            f"{store} is damaged: a file of {PARTS}/{part.name} is missing or cut short. "
            "Restore it from a backup."
        ) from error
