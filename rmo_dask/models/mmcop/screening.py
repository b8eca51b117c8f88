"""Level 1: the features that mark a tissue, and that its tumours keep."""

from dataclasses import dataclass
from functools import reduce
from operator import add

import dask.array as da
import numpy as np
from dask import delayed

from rmo_dask.models.mmcop.design import Design
from rmo_dask.models.mmcop.limma import Group, moderated_t, summarise
from rmo_dask.models.mmcop.settings import Settings
from rmo_dask.runtime.execution import compute

LEAST_GROUP = 5
_FALLBACK = 20  # about what the paper kept for a tissue
_FALLBACK_CANDIDATES = 500  # the same, where a second level chooses among them
_MOST_CANDIDATES = 25_000  # above the paper's own; MRMD is quadratic in them


@dataclass(frozen=True)
class Screen:
    positions: np.ndarray  # by falling |t| of the tissue's tumours against the other tumours
    note: str = ""  # what was done otherwise than in the paper, and why


def screen(values: da.Array, design: Design, rows: np.ndarray, settings: Settings) -> list[Screen]:
    """One screen for each tissue, from the samples `rows` of the prepared `values`."""
    cells = [
        rows[(design.tissue[rows] == tissue) & (design.normal[rows] == normal)]
        for normal in (False, True)
        for tissue in range(len(design.labels) + 1)
    ]
    groups = delayed(summarise(values, cells), traverse=False)
    lazy = [delayed(_screen)(groups, tissue, settings) for tissue in range(len(design.labels))]
    return list(compute(*lazy, what="Testing features"))


def _screen(groups: list[Group], tissue: int, settings: Settings) -> Screen:
    tumours, other_tumours = _one_and_rest(groups[: len(groups) // 2], tissue)
    normals, other_normals = _one_and_rest(groups[len(groups) // 2 :], tissue)
    among_tumours = moderated_t(tumours, other_tumours)
    order = np.argsort(-np.nan_to_num(np.abs(among_tumours.t)), kind="stable")
    differs = among_tumours.fdr <= settings.different_fdr
    reduced = settings.reduction != "none"
    most = _MOST_CANDIDATES if reduced else settings.most_features

    cause = _shortage(tumours, normals, other_normals)
    if not cause:
        passed = differs & (moderated_t(normals, other_normals).fdr <= settings.different_fdr)
        passed &= moderated_t(tumours, normals).fdr >= settings.same_fdr
        if passed.sum() > most:
            note = f"{passed.sum():,} features passed the three tests; kept the {most:,} {_BEST}"
            return Screen(order[passed[order]][:most], note)
        if passed.any():
            return Screen(order[passed[order]])
        cause = "no feature passed the three tests"
    count = np.clip(differs.sum(), _FALLBACK, _FALLBACK_CANDIDATES if reduced else _FALLBACK)
    positions = order[: min(count, most)]
    return Screen(positions, f"{cause}; fell back on the {len(positions)} features {_BEST}")


_BEST = "that best tell its tumours from the others"


def _one_and_rest(groups: list[Group], one: int) -> tuple[Group, Group]:
    return groups[one], reduce(add, groups[:one] + groups[one + 1 :])


def _shortage(tumours: Group, normals: Group, other_normals: Group) -> str:
    named = {"normals": normals, "tumours": tumours, "normals of other tissues": other_normals}
    for name, group in named.items():
        if (count := group.count.max()) < LEAST_GROUP:
            return f"too few {name} ({count}, and the tests need {LEAST_GROUP})"
    return ""
