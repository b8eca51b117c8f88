"""Correct, withdraw from and compact a store."""

import logging
from collections.abc import Mapping, Sequence

import pandas as pd

from rmo_dask.cube import upkeep
from rmo_dask.cube.folder import Folder
from rmo_dask.cube.manifest import current
from rmo_dask.cube.samples import patients_of, with_standard_columns
from rmo_dask.cube.writing import without_quality
from rmo_dask.readers.sheet import read_sheet
from rmo_dask.runtime.errors import counted, listing, unknown
from rmo_dask.runtime.locations import Location, redact

log = logging.getLogger(__name__)


def relabel(
    store: Location,
    sheet: Location,
    *,
    label_column: str | None = None,
    label_map: Mapping[str, str] | None = None,
    clear: Sequence[str] = (),
) -> None:
    """Write the sheet's cells over the store's sample columns. A blank cell changes nothing.

    The columns named in `clear` are first blanked for the samples that the sheet lists.
    """
    corrections = read_sheet(sheet, label_column=label_column, label_map=label_map)

    def revise(samples: pd.DataFrame) -> pd.DataFrame:
        revised = corrections.describe(samples)
        corrections.report(partial=True)
        listed = corrections.lists(samples.index)
        for name in [clear] if isinstance(clear, str) else clear:
            if name not in (known := without_quality(samples).columns):
                raise unknown("sample column", name, known)
            stated = corrections.describe(samples.drop(columns=name)).get(name, "")
            revised[name] = revised[name].astype(object).mask(listed, stated)
        return revised

    manifest, changed = upkeep.revise_columns(store, revise)
    if not changed.any(axis=None):
        log.info(
            "%s already agrees with %s. To blank cells, add --clear COLUMN.",
            redact(store),
            redact(sheet),
        )
        return
    for name in changed.columns[changed.any()]:
        log.info("Changed %s of %s.", name, listing(changed.index[changed[name]]))
    log.info("%s is at version %d.", redact(store), manifest.version)


def withdraw(store: Location, samples: Sequence[str]) -> None:
    """Delete samples from a store for good: their values and rows, in every version."""
    names = [samples] if isinstance(samples, str) else list(samples)
    patients = patients_of(with_standard_columns(current(Folder.at(store)).samples))
    manifest = upkeep.withdraw_samples(store, names)
    log.info(
        "Withdrew %s. %s holds %s, at version %d. Models trained before this are unchanged.",
        listing(names),
        redact(store),
        counted(len(manifest.places), "sample"),
        manifest.version,
    )
    gone = patients.index.isin(names)
    if len(others := patients.index[patients.isin(patients[gone]) & ~gone]):
        log.warning("The store still holds, from the same patients: %s.", listing(others, 40))


def compact(store: Location) -> None:
    """Merge a store's small parts, and delete what killed commands left in it."""
    before = current(Folder.at(store))
    after = upkeep.compact_parts(store)
    log.info(
        "%s had %s and has %d, at version %d.",
        redact(store),
        counted(len(before.parts), "part"),
        len(after.parts),
        after.version,
    )
