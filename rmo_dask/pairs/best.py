"""The best k pairs of each comparison, exactly, with no probe used twice.

The probes that move most between the groups give a first choice of pairs, and so a floor. The
search then finds every pair at or above the floor, so a choice among those is the true one.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from dask.delayed import Delayed

from rmo_dask.pairs.few import are_few, choose_among_few
from rmo_dask.pairs.matching import choose, joined, shortlist, top_of_each
from rmo_dask.pairs.ranked import Comparison, Group, Ranked, rank_groups, task, tile_task
from rmo_dask.pairs.ranks import BUCKETS
from rmo_dask.pairs.screen import Criterion
from rmo_dask.pairs.tiles import GroupTile, Tile, search_tile
from rmo_dask.runtime.execution import compute, persist

_ANY_PAIR = Criterion(0, 0, margin=1, gap=-np.inf)
_LEVELS = 32
Profiles = Mapping[Group, list[Delayed]]


def best_pairs(
    values: Any,
    groups: Mapping[Any, Any],
    comparisons: Iterable[Comparison],
    k: int,
    usable: np.ndarray | None = None,
    *,
    tile: int | None = None,
) -> dict[Comparison, pd.DataFrame]:
    """For each comparison, up to `k` pairs with a positive score, best first.

    The score is half the difference between the groups in the mean sign of higher - lower, where a
    tie or a gap is 0. Equal scores go to the wider gap in mean rank. Groups may overlap.
    """
    comparisons = list(dict.fromkeys(comparisons))
    ranked = rank_groups(values, groups, comparisons, usable, tile)
    chosen = {comparison: joined([]) for comparison in comparisons}
    if ranked.widths and k > 0:
        (summaries,) = persist(ranked.profile(ranked.members, shares=False), what="Profiling")
        search = choose_among_few if tile is None and are_few(ranked) else _choose_pruned
        chosen = search(ranked, summaries, comparisons, k)
    return {
        comparison: _table(ranked, comparison, chosen[comparison]) for comparison in comparisons
    }


def _choose_pruned(
    ranked: Ranked, summaries: Profiles, comparisons: Sequence[Comparison], k: int
) -> dict[Comparison, np.ndarray]:
    chosen: dict[Comparison, np.ndarray] = {}
    floors = _first_floors(ranked, summaries, comparisons, k)
    while floors:
        chosen |= _choose_above(ranked, summaries, {c: f[0] for c, f in floors.items()}, k)
        floors = {c: f[1:] for c, f in floors.items() if len(chosen[c]) < k and len(f) > 1}
    return chosen


def _by_families(ranked: Ranked, comparisons: Iterable[Comparison]) -> list[list[Comparison]]:
    """Comparisons that read the same tiles run in the same tasks."""
    lots = defaultdict(list)
    for a, b in comparisons:
        lots[ranked.families[a], ranked.families[b]].append((a, b))
    return list(lots.values())


def _first_floors(
    ranked: Ranked, summaries: Profiles, comparisons: Sequence[Comparison], k: int
) -> dict[Comparison, list[Criterion]]:
    lots, tiles = _by_families(ranked, comparisons), range(len(ranked.widths))
    tasks = [
        task(
            _floors, *(tile_task(_seeds, ranked.tiles(lot, t, summaries), k=k) for t in tiles), k=k
        )
        for lot in lots
    ]
    return _by_comparison(lots, compute(*tasks, what="Seeding"))


def _by_comparison(lots: list[list[Comparison]], results: Sequence[Any]) -> dict[Comparison, Any]:
    return {
        comparison: result
        for lot, each in zip(lots, results, strict=True)
        for comparison, result in zip(lot, each, strict=True)
    }


def _seeds(tiles: list[Tile], k: int) -> list[Tile]:
    return [
        _take([tile], np.union1d(*(_promising(tile, k, higher) for higher in (True, False))))
        for tile in tiles
    ]


def _promising(tile: Tile, k: int, higher: bool) -> np.ndarray:
    """The probes that move most clearly the right way, and steady partners at every level."""
    probes = np.flatnonzero(tile.observed())
    a, b = tile.a.summary[probes], tile.b.summary[probes]
    shifts, spreads = (a["mean"] - b["mean"]) * (1 if higher else -1), a["spread"] + b["spread"]
    levels = ((a["mean"] + b["mean"]) * (_LEVELS / 512)).astype(np.int64)
    picked = [
        _top(shifts / (spreads + 1), 2 * k + 8),
        _top(shifts, k + 8),
        top_of_each(shifts - spreads, levels, _LEVELS, k // 16 + 1),
    ]
    return probes[np.unique(np.concatenate(picked))]


def _top(merits: np.ndarray, count: int) -> np.ndarray:
    return (
        np.argpartition(-merits, count)[:count] if count < len(merits) else np.arange(len(merits))
    )


def _take(tiles: Sequence[Tile], probes: np.ndarray | None = None) -> Tile:
    """Those probes of the tiles put end to end, or all of them."""

    def join(arrays: list[np.ndarray], axis: int) -> np.ndarray:
        whole = arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis)
        return whole if probes is None else whole.take(probes, axis)

    a, b = (
        GroupTile(
            join([g.ranks for g in side], 1), side[0].members, join([g.summary for g in side], 0)
        )
        for side in ([tile.a for tile in tiles], [tile.b for tile in tiles])
    )
    return Tile(a, b, join([tile.positions for tile in tiles], 0))


def _floors(*seeds: list[Tile], k: int) -> list[list[Criterion]]:
    """For each comparison: a floor that is likely to leave `k` pairs, then one that is sure to.

    Each true choice shares a probe with at most two seed pairs, so 2k - 1 of them make it sure.
    """
    floors = []
    for parts in zip(*seeds, strict=True):
        pooled = _take(parts)
        rising, falling = (_take([pooled], _promising(pooled, k, role)) for role in (True, False))
        pairs = choose(joined(search_tile(rising, falling, _ANY_PAIR)), 2 * k - 1)
        floors.append(
            [
                Criterion(0, 0, int(pairs[count - 1]["margin"]), float(pairs[count - 1]["gap"]))
                if count <= len(pairs)
                else _ANY_PAIR
                for count in (k, 2 * k - 1)
            ]
        )
    return floors


def _choose_above(
    ranked: Ranked, summaries: Profiles, floors: Mapping[Comparison, Criterion], k: int
) -> dict[Comparison, np.ndarray]:
    # Below a perfect floor most probes stay in play, and their distributions are worth sharing.
    wide = (
        group
        for (a, b), floor in floors.items()
        if floor.margin < 2 * ranked.members[a].size * ranked.members[b].size
        for group in (a, b)
    )
    profiles = {**summaries, **ranked.profile(wide, shares=True)}
    lots, tasks = _by_families(ranked, floors), []
    for lot in lots:
        tiles = [ranked.tiles(lot, tile, profiles) for tile in range(len(ranked.widths))]
        criteria = [floors[comparison] for comparison in lot]
        strips = [
            task(_merge, *(tile_task(_search, rows, c, criteria=criteria, k=k) for c in tiles), k=k)
            for rows in tiles
        ]
        tasks.append(task(_finish, *strips, k=k))
    return _by_comparison(lots, compute(*tasks, what="Searching"))


def _search(
    rows: list[Tile], columns: list[Tile], criteria: list[Criterion], k: int
) -> list[np.ndarray]:
    return [shortlist(search_tile(*each), k) for each in zip(rows, columns, criteria, strict=True)]


def _merge(*found: list[np.ndarray], k: int) -> list[np.ndarray]:
    return (
        found[0] if len(found) == 1 else [shortlist(lots, k) for lots in zip(*found, strict=True)]
    )


def _finish(*found: list[np.ndarray], k: int) -> list[np.ndarray]:
    return [choose(joined(lots), k) for lots in zip(*found, strict=True)]


def _table(ranked: Ranked, comparison: Comparison, pairs: np.ndarray) -> pd.DataFrame:
    size_a, size_b = (ranked.members[group].size for group in comparison)
    return pd.DataFrame(
        {
            "higher": pairs["higher"],
            "lower": pairs["lower"],
            "score": pairs["margin"] / (2 * size_a * size_b),
            "gap": pairs["gap"] / BUCKETS,
            "support_a": pairs["support_a"] / size_a,
            "support_b": pairs["support_b"] / size_b,
        }
    )
