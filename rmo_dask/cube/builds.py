"""Keeping a store on one genome build. An annotation does not state its own."""

import pandas as pd

from rmo_dask.runtime.errors import InputError

SAME_PLACE = 200  # bases; annotations differ in which end of a probe they give
SAME_BUILD = 0.9  # the share of probes that two annotations of one build agree on, at least


def refuse_moved_probes(held: pd.DataFrame, offered: pd.DataFrame, store: str) -> None:
    """Both tables annotate the same probes, in the same order."""
    old, new = held["position"].to_numpy(), offered["position"].to_numpy()
    placed = (old >= 0) & (new >= 0)
    elsewhere = held["chromosome"].to_numpy() != offered["chromosome"].to_numpy()
    moved = placed & (elsewhere | (abs(old - new) > SAME_PLACE))
    if moved.sum() > (1 - SAME_BUILD) * placed.sum():
        raise InputError(
            f"This annotation moves {moved.sum():,} of the {placed.sum():,} probes that it shares "
            f"with {store}, so it seems to be on another genome build. Give an --annotation on "
            "the store's build (the pinned one is hg38), or use another store."
        )
