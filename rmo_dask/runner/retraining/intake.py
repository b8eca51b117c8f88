"""From the inbox to the store. Being there earns a sample no place in training."""

import logging
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import pandas as pd

from rmo_dask.cube.batch import Batch
from rmo_dask.cube.columns import is_stated, overlaid
from rmo_dask.cube.folder import Folder
from rmo_dask.cube.manifest import Manifest, latest
from rmo_dask.cube.samples import with_standard_columns
from rmo_dask.cube.schema import METHYLATION, NORMAL, Assay
from rmo_dask.cube.upkeep import revise_columns
from rmo_dask.cube.writing import without_quality
from rmo_dask.readers.options import ReadOptions
from rmo_dask.runner.retraining.inbox import Delivery, at_hand, deliveries, settled, unchanged
from rmo_dask.runner.retraining.registry import LOOSE, Arrival, Registry, State
from rmo_dask.runner.state import digest_of
from rmo_dask.runtime.errors import InputError, counted
from rmo_dask.steps.ingest import staging

log = logging.getLogger(__name__)

BATCH = "inbox_batch"  # the sample column that says which batch brought a sample


def take_in(
    inbox: Folder,
    store: Folder,
    registry: Registry,
    assay: Assay,
    options: ReadOptions,
    settle: float,
) -> list[Arrival]:
    """Store what is new or changed. Returns what is known of all that the inbox now holds."""
    state, manifest, found = registry.read(), latest(store), deliveries(inbox)
    due = [
        delivery
        for delivery in found.values()
        if _is_due(state.inbox.get(delivery.folder), _stamp(delivery, options), manifest)
    ]
    for delivery in sorted(settled(inbox, due, settle), key=lambda delivery: delivery.changed):
        if arrival := _take(inbox, delivery, store, assay, options, state):
            state = _remembered(registry, delivery, arrival)
    if any(arrival.troubles(name) for name, arrival in state.inbox.items() if name not in found):
        registry.change(lambda state: _without_removed(state, found), "files left the inbox")
    arrivals = {name: state.inbox[name] for name in found if name in state.inbox}
    for name, arrival in arrivals.items():
        for note in arrival.troubles(name):
            log.warning("%s", note)
    return list(arrivals.values())


def _stamp(delivery: Delivery, options: ReadOptions) -> str:
    return digest_of([delivery.files, repr(options)])


def _is_due(arrival: Arrival | None, stamp: str, manifest: Manifest | None) -> bool:
    if arrival is None or manifest is None or arrival.stamp != stamp:
        return True
    if manifest.assay == METHYLATION and not any(part.annotation for part in manifest.parts):
        return True  # the annotation could not be had last time
    return bool(arrival.set_aside) and arrival.withdrawn != len(manifest.withdrawn)


def _remembered(registry: Registry, delivery: Delivery, arrival: Arrival) -> State:
    return registry.change(
        lambda state: replace(state, inbox=state.inbox | {delivery.folder: arrival}),
        f"read {delivery.name}",
    )


def _without_removed(state: State, present: Collection[str]) -> State:
    gone = {name: Arrival(said=a.said) for name, a in state.inbox.items() if name not in present}
    return replace(state, inbox=state.inbox | gone)


def _take(
    inbox: Folder,
    delivery: Delivery,
    store: Folder,
    assay: Assay,
    options: ReadOptions,
    state: State,
) -> Arrival | None:
    """None if the files changed while they were read."""
    faults: list[str] = []

    def skip(path: Path, error: InputError) -> None:
        why = str(error).replace(f"{root}/", "").replace(str(root), delivery.name)
        if "--prefix" in why:
            why += " (The inbox has no --prefix: give other samples other names.)"
        faults.append(why)

    def named(batch: Batch) -> Batch:
        return replace(batch, samples=batch.samples.assign(**{BATCH: _name(batch, root, delivery)}))

    staged = ready = known = pd.DataFrame()
    try:
        with at_hand(inbox, delivery) as root, staging(store.location, options) as stage:
            stage.addition.assay = assay  # or one stray file would decide a new store's
            try:
                staged = stage.read([root], named, skip)
            except InputError as error:
                skip(root, error)
            # A sheet that is yet to come may also rename its samples, so they are not stored.
            ready = staged[_is_described(staged)]
            if not unchanged(inbox, [delivery]):
                return None
            if len(ready):
                added = stage.commit(ready)
                known = ready.loc[list(added.known)]
                log.info("%s: stored %s.", delivery.name, counted(len(added.new), "new sample"))
    except FileNotFoundError:
        if unchanged(inbox, [delivery]):
            raise
        return None
    rows = _row_digests(_from_sheets(ready))
    # A row that has been read before must not undo a correction that was made since.
    before = {row for arrival in state.inbox.values() for row in arrival.said}
    if news := [name for name in known.index if rows[name] not in before]:
        revise_columns(store.location, lambda held: overlaid(held, _from_sheets(known.loc[news])))
    earlier = state.inbox.get(delivery.folder, Arrival()).said
    return Arrival(
        stamp=_stamp(delivery, options),
        withdrawn=len(manifest.withdrawn) if (manifest := latest(store)) else 0,
        said=sorted({*rows.values(), *_of_others(earlier, rows)}),
        set_aside=faults,
        unlabelled=len(staged) - len(ready),
    )


def _from_sheets(samples: pd.DataFrame) -> pd.DataFrame:
    return without_quality(samples).drop(columns=BATCH, errors="ignore")


def _name(batch: Batch, root: Path, delivery: Delivery) -> str:
    """A loose table or archive is a batch of its own. Files of one sample are too small to be."""
    if delivery.folder:
        return delivery.folder
    first, *inside = Path(batch.source).relative_to(root).parts
    return first if inside or len(batch.samples) > 1 else LOOSE


def _is_described(samples: pd.DataFrame) -> pd.Series:
    table = with_standard_columns(samples)
    return (table["label"] != "") | (table["sample_type"] == NORMAL)


def _row_digests(samples: pd.DataFrame) -> dict[str, str]:
    """A hash of each name, a colon, and a hash of its stated cells."""
    cells = samples.astype(object).where(is_stated(samples))
    return {
        str(name): f"{digest_of(name)[:16]}:{digest_of(sorted(row.dropna().map(str).items()))[:16]}"
        for name, row in cells.iterrows()
    }


def _of_others(earlier: list[str], rows: dict[str, str]) -> list[str]:
    """What was said of samples that could not be read this time."""
    names = {row.partition(":")[0] for row in rows.values()}
    return [row for row in earlier if row.partition(":")[0] not in names]
