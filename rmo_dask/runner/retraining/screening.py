"""Whether a batch's labels can be believed, going by a model that has not learnt from them."""

from collections.abc import Collection

import pandas as pd

from rmo_dask.cube.schema import NO_CALL
from rmo_dask.runtime.errors import listing

LEAST_EVIDENCE = 3  # samples, to judge one label, or to judge by answers that were not called


def contradiction(table: pd.DataFrame, most: float, judge: str) -> str:
    """Why the labels are in doubt, or "". `table` has `label`, `call` and `best`.

    It holds only labels that the judge knows. A no-call alone contradicts nothing: a new platform
    or a low purity is just what retraining should learn from.
    """
    against = (table["call"] != NO_CALL) & (table["call"] != table["label"])
    if against.sum() > most * len(table):
        return f"{judge} contradicts {against.sum():,} of {len(table):,} labels"
    leaning = (table["best"] != "") & (table["best"] != table["label"])
    if _is_most(leaning):
        return f"{judge} favours another class for {leaning.sum():,} of {len(table):,} samples"
    if labels := [label for label, own in against.groupby(table["label"]) if _is_most(own)]:
        return f"{judge} contradicts most of the samples labelled {listing(labels)}"
    return ""


def other_name(table: pd.DataFrame, checkable: Collection[str]) -> str:
    """Why a new label looks like a known class under another name, or "".

    `table` holds only labels that are new to the judge. The reference set settles the question for
    those that it has, which are `checkable`.
    """
    for label, calls in table["call"].groupby(table["label"]):
        for call in sorted(set(calls) - {NO_CALL}) if label not in checkable else ():
            if (calls == call).mean() > 0.5:
                return (
                    f'its label "{label}" is new and is not in the reference set, and the current '
                    f'model calls {(calls == call).sum():,} of those {len(calls):,} "{call}"'
                )
    return ""


def _is_most(flags: pd.Series) -> bool:
    return flags.sum() >= LEAST_EVIDENCE and flags.mean() > 0.5
