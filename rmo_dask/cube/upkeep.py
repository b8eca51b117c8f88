"""Correcting sample columns, withdrawing samples and merging small parts."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

import pandas as pd

from rmo_dask.cube.columns import differing, respelt, tidy
from rmo_dask.cube.fingerprints import sealed
from rmo_dask.cube.folder import Folder
from rmo_dask.cube.leases import EXPIRY_SECONDS, writers
from rmo_dask.cube.manifest import PARTS, Manifest, Part, current
from rmo_dask.cube.packing import OWN_PARTS, Packer
from rmo_dask.cube.parts import FLOAT, PartReplacedError, read_annotation, read_features
from rmo_dask.cube.transaction import Transaction, transaction
from rmo_dask.runtime.errors import InputError, listing
from rmo_dask.runtime.locations import Location

log = logging.getLogger(__name__)

SMALL_PART_BYTES = 128_000_000


def revise_columns(
    location: Location, revise: Callable[[pd.DataFrame], pd.DataFrame]
) -> tuple[Manifest, pd.DataFrame]:
    """Publish `revise(samples)`, which keeps the rows. Also returns which cells changed."""
    changed = pd.DataFrame()

    def revised(_: Transaction, base: Manifest) -> Manifest | None:
        nonlocal changed
        samples = tidy(revise(base.samples.copy())).loc[base.samples.index]
        samples = respelt(samples, samples.mask(differing(base.samples, samples)))
        changed = differing(base.samples, samples)
        return replace(base, samples=samples) if changed.any(axis=None) else None

    return _changed(location, "relabel", revised), changed


def withdraw_samples(location: Location, names: Sequence[str]) -> Manifest:
    """Delete the samples' values and rows from this version and from every older one.

    Naming a sample that is already withdrawn finishes the job, if that was interrupted.
    """

    def without(change: Transaction, base: Manifest) -> Manifest | None:
        held = base.places.index
        if absent := [n for n in names if n not in held and sealed(n) not in base.withdrawn]:
            raise _not_held(change.store, absent, base)
        leaving = base.places[held.isin(names)]
        if not len(leaving) and all(writers(change.store).values()):
            return None
        seals = {sealed(str(name)): sealed(held) for name, held in leaving["fingerprint"].items()}
        staying = replace(
            base,
            places=base.places.drop(leaving.index),
            samples=base.samples.drop(leaving.index),
            withdrawn=base.withdrawn | seals,
        )
        homes = set(leaving["part"])
        return _repacked(change, staying, [part for part in base.parts if part.name in homes])

    manifest = _changed(location, "withdraw", without)
    if writers(Folder.at(location)):
        log.warning(
            "Another command is writing to the store, or was killed on another machine, and its "
            "unpublished files may hold copies. They go when it ends, or when this command is run "
            "again %d minutes after its last sign of life.",
            EXPIRY_SECONDS // 60,
        )
    return manifest


def compact_parts(location: Location) -> Manifest:
    """Merge small parts, and delete what killed writers left."""

    def merged(change: Transaction, base: Manifest) -> Manifest | None:
        small = [part for part in base.parts_in_use() if _bytes(part) < SMALL_PART_BYTES]
        kinds = pd.Series([(part.feature_list, part.layers) for part in small], dtype=object)
        if kinds.nunique() <= 2 * OWN_PARTS:
            small = [
                part for part, twin in zip(small, kinds.duplicated(False), strict=True) if twin
            ]
        if not small and all(writers(change.store).values()):
            return None
        return _repacked(change, base, small)

    return _changed(location, "compact", merged)


def _changed(
    location: Location, action: str, edit: Callable[[Transaction, Manifest], Manifest | None]
) -> Manifest:
    store = Folder.at(location)
    first = current(store)
    while True:
        try:
            with transaction(store, action) as change:
                return change.publish(lambda base: edit(change, base or first)) or first
        except PartReplacedError:
            continue


def _repacked(change: Transaction, base: Manifest, old: list[Part]) -> Manifest:
    """`base` with its samples moved out of the parts `old`, and those parts retired."""
    store = change.store
    retired, homes = {part.name for part in old}, set(base.places["part"])
    staying = tuple(part for part in base.parts if part.name not in retired)

    def annotate(features: pd.Index) -> pd.DataFrame | None:
        return read_annotation(store, base, features, {})

    packer = Packer(change, annotate)
    packer.copy(base.assay, old, base.places)
    parts, moved = packer.finish()
    # An emptied part may have been the only one to place the probes of others.
    bare = any(not part.annotation for part in staying)
    for part in old:
        if bare and part.annotation and part.name not in homes:
            features = read_features(store, part, base.assay)
            parts += (change.new_part(base.assay, features, ()).finish(annotate(features)),)
    places = base.places.copy()
    places.loc[moved.index, "part"], places.loc[moved.index, "row"] = moved["part"], moved["row"]
    present = set((store / PARTS).names())
    # New parts take the place of the first old one, so that the same annotation comes first.
    at = next((at for at, part in enumerate(base.parts) if part.name in retired), 0)
    return replace(
        base,
        parts=(*staying[:at], *parts, *staying[at:]),
        places=places,
        oldest=base.version + 1 if old else base.oldest,
        dropped=(*(name for name in base.dropped if name in present), *sorted(retired)),
    )


def _bytes(part: Part) -> int:
    return part.samples * part.features * FLOAT.itemsize


def _not_held(store: Folder, names: list[str], manifest: Manifest) -> InputError:
    samples = manifest.samples
    typed = [name.lower() for name in names if name]
    near = [
        sample
        for sample, patient in zip(
            samples.index, samples.get("patient", samples.index), strict=True
        )
        if patient in names or any(name in sample.lower() for name in typed)
    ]
    hint = f"Did you mean {listing(near)}?" if len(near) else "`rmo inspect` lists its samples."
    return InputError(f"{store} has no sample {listing(names)}, so none was withdrawn. {hint}")
