"""Add files' samples to a store."""

import logging
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from rmo_dask.cube.batch import Batch
from rmo_dask.cube.schema import METHYLATION, QC_FAILURE
from rmo_dask.cube.writing import Added, adding
from rmo_dask.prep.quality import assess
from rmo_dask.readers.barcodes import superseded
from rmo_dask.readers.files import read_files
from rmo_dask.readers.options import ReadOptions
from rmo_dask.runtime.errors import InputError, counted, listing
from rmo_dask.runtime.locations import Location, redact
from rmo_dask.runtime.progress import progress
from rmo_dask.sources.annotation import annotation_for

log = logging.getLogger(__name__)


def ingest(
    files: Sequence[Location],
    *,
    store: Location,
    cohort: str | None = None,
    label: str | None = None,
    prefix: str = "",
    skip_bad: bool = False,
    readmit: bool = False,
    samples: Location | None = None,
    label_column: str | None = None,
    label_map: Mapping[str, str] | None = None,
    annotation: Location | None = None,
    genome: str | None = None,
) -> Added:
    """Add the samples in `files` to `store`, all of them or none.

    `cohort` and `label` are given to every sample, and `prefix` goes before names. With `skip_bad`,
    a file that cannot be stored is listed and passed over. With `readmit`, samples that were
    withdrawn are taken in again.
    """
    paths = [files] if isinstance(files, str | os.PathLike) else files
    options = ReadOptions(samples, label_column, label_map, annotation, genome)
    skipped: list[str] = []
    given: defaultdict[str, list[str]] = defaultdict(list)  # each file's samples
    failed: dict[str, str] = {}

    def skip(path: Path | str, error: InputError) -> None:
        skipped.append(str(path))
        log.warning("Skipped: %s", error)

    def assessed(slab: Batch) -> Batch:
        slab = assess(slab)
        failures = slab.samples[QC_FAILURE]
        failed.update(failures[failures != ""])
        advance(len(failures))
        return slab

    def annotate(features: pd.Index) -> pd.DataFrame | None:
        return annotation_for(features, annotation) if addition.assay == METHYLATION else None

    with (
        adding(store, annotate, readmit=readmit) as addition,
        progress("Ingesting", None, "samples") as advance,
    ):
        on_error = skip if skip_bad else None
        for batch in read_files(paths, options, on_error=on_error, replicates=False):
            try:
                if batch.source not in skipped:
                    addition.add(_named(batch, prefix, cohort=cohort, label=label), assessed)
                    given[batch.source].extend(map(str, batch.samples.index))
            except InputError as error:
                if not skip_bad:
                    raise
                skip(batch.source, error)
            del batch  # or it would stay in memory while the next file is read
        # A large file comes in several batches, and one that was skipped gives none of them.
        names = [name for source, held in given.items() if source not in skipped for name in held]
        wanted = set(names).difference(superseded(names))
        added = addition.commit(only={prefix + name for name in wanted})
    _report(added, store, skipped, failed)
    return added


def _named(batch: Batch, prefix: str, **columns: str | None) -> Batch:
    samples = batch.samples.rename(index=lambda name: f"{prefix}{name}")
    given = {name: value.strip() for name, value in columns.items() if value}
    return replace(batch, samples=samples.assign(**given))


def _report(added: Added, store: Location, skipped: list[str], failed: dict[str, str]) -> None:
    if failures := [f"{name} ({failed[name]})" for name in added.new if name in failed]:
        log.warning(
            "Failed quality control, and so will be neither learned from nor called: %s.",
            listing(failures),
        )
    if skipped:
        log.warning(
            "Skipped %s: %s.",
            counted(len(skipped), "file"),
            listing((Path(name).name for name in skipped), 50),
        )
    log.info(
        "Added %s to %s%s. It holds %s, at version %d.",
        counted(len(added.new), "sample"),
        redact(store),
        f"; {len(added.known):,} already there" if added.known else "",
        f"{added.total:,}",
        added.version,
    )
