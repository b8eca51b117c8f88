"""One task of a search: the pairs between a tile of rows and a tile of columns."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rmo_dask.pairs.lanes import LANES
from rmo_dask.pairs.layout import fill_blocks, kd_order, share_bounds, spans
from rmo_dask.pairs.profiles import WHOLE, Members, distributions
from rmo_dask.pairs.ranks import GAP
from rmo_dask.pairs.screen import Criterion, Side, screen_rows

PAIR = np.dtype(
    [
        ("higher", np.int32),
        ("lower", np.int32),
        ("support_a", np.int32),
        ("support_b", np.int32),
        ("margin", np.int64),
        ("gap", np.float64),
    ]
)
LEAST_OBSERVED = 0.8
_BATCH = 8 * LANES  # rows whose sample lists stay in cache while the blocks pass by
_JOINT_BUDGET = 2**22


@dataclass(frozen=True)
class GroupTile:
    """One group of samples on one tile of probes."""

    ranks: np.ndarray
    members: Members
    summary: np.ndarray
    shares: np.ndarray | None = None  # `distributions` of every probe, where tasks share them


@dataclass(frozen=True)
class Tile:
    """Both groups of a comparison on one tile, whose probes are at `positions` in the cube."""

    a: GroupTile
    b: GroupTile
    positions: np.ndarray

    def shifts(self) -> np.ndarray:
        """How much higher each probe ranks in A than in B. A pair's gap is a difference of two."""
        return self.a.summary["mean"].astype(np.float64) - self.b.summary["mean"]

    def observed(self) -> np.ndarray:
        """The probes that both groups observe often enough to be searched."""
        a, b = (
            (group.members.size - group.summary["gaps"]) / group.members.size >= LEAST_OBSERVED
            for group in (self.a, self.b)
        )
        return a & b

    def able(self, criterion: Criterion, *, higher: bool) -> np.ndarray:
        """The probes whose gaps and least values alone do not rule them out of that role."""
        lost_a = self.a.summary["gaps"].astype(np.int64) + higher * self.a.summary["least"]
        lost_b = self.b.summary["gaps"].astype(np.int64) + (not higher) * self.b.summary["least"]
        size_a, size_b = self.a.members.size, self.b.members.size
        best_a, best_b = size_a - lost_a, size_b - lost_b
        return np.flatnonzero(
            self.observed()
            & (best_a >= criterion.support_a)
            & (best_b >= criterion.support_b)
            & (size_b * best_a + size_a * best_b >= criterion.margin)
        )


def search_tile(
    row_tile: Tile, column_tile: Tile, criterion: Criterion, strip: slice = slice(None)
) -> Iterator[np.ndarray]:
    """Every pair that meets `criterion`, with `higher` in that strip of the rows, in lots."""
    rows, columns = row_tile.able(criterion, higher=True), column_tile.able(criterion, higher=False)
    first, last, _ = strip.indices(len(row_tile.positions))
    rows = rows[(rows >= first) & (rows < last)]
    row_shifts, column_shifts = row_tile.shifts(), column_tile.shifts()
    if criterion.margin == 2 * row_tile.a.members.size * row_tile.b.members.size:
        # Nothing beats a perfect pair but a wider gap.
        rows = rows[row_shifts[rows] - column_shifts[columns].min(initial=np.inf) >= criterion.gap]
        widest = row_shifts[rows].max(initial=-np.inf)
        columns = columns[widest - column_shifts[columns] >= criterion.gap]
    if not len(rows) or not len(columns):
        return
    rows, row_bounds, row_spans = _arrange(row_tile, rows, upper=False)
    columns, column_bounds, column_spans = _arrange(column_tile, columns, upper=True)
    a, b = (
        _side(
            side, row_tile, column_tile, columns, row_bounds[side], column_bounds[side], criterion
        )
        for side in (0, 1)
    )
    row_leans = row_spans[:, 0].astype(np.float64) - row_spans[:, 2]
    block_leans = _by_block(column_spans[:, 1].astype(np.float64) - column_spans[:, 3]).mean(axis=1)
    row_shifts, column_shifts = row_shifts[rows], column_shifts[columns]
    fixed = (a, b, rows, columns, row_shifts, column_shifts, row_leans, block_leans, criterion)
    spent, found = np.empty(2 * LANES, np.int32), np.empty((8 * _BATCH * LANES, 5), np.int64)
    for first_row in range(0, len(rows), _BATCH):
        a.listed[:] = b.listed[:] = (0, GAP)
        block = 0
        while block < len(block_leans):
            count, block = screen_rows(*fixed, first_row, block, spent, found)
            row, column, *counts = found[:count].T
            pairs = np.empty(count, PAIR)
            pairs["higher"] = row_tile.positions[rows[row]]
            pairs["lower"] = column_tile.positions[columns[column]]
            pairs["support_a"], pairs["support_b"], pairs["margin"] = counts
            pairs["gap"] = row_shifts[row] - column_shifts[column]
            yield pairs


def _arrange(
    tile: Tile, probes: np.ndarray, *, upper: bool
) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
    """The probes in an order that keeps like with like, with their bounds and spans."""
    bounds = []
    for side, group in enumerate((tile.a, tile.b)):
        shares, picked = group.shares, probes
        if shares is None:
            shares, picked = (
                distributions(group.ranks, group.members, probes),
                np.arange(len(probes)),
            )
        gaps = group.summary["gaps"][probes]
        bounds.append(share_bounds(shares, picked, gaps, group.members.size, side, upper))
    points = spans(*bounds)
    order = kd_order(points)
    return (
        probes[order],
        [bound.take(order, axis=0) for bound in bounds],
        points.take(order, axis=0),
    )


def _by_block(values: np.ndarray) -> np.ndarray:
    """Blocks × 64 × ..., the last block filled out with copies."""
    filled = np.concatenate([values, values[-1:].repeat(-len(values) % LANES, axis=0)])
    return filled.reshape(-1, LANES, *values.shape[1:])


def _side(
    side: int,
    row_tile: Tile,
    column_tile: Tile,
    columns: np.ndarray,
    row_bounds: np.ndarray,
    column_bounds: np.ndarray,
    criterion: Criterion,
) -> Side:
    rows_of, columns_of = (row_tile.b, column_tile.b) if side else (row_tile.a, column_tile.a)
    members, other = rows_of.members, (row_tile.a if side else row_tile.b).members
    if criterion.support_a:
        most = members.size - (criterion.support_b if side else criterion.support_a)
        weight, budget, account = 1, most, side * LANES
    else:
        # A sample against the pair takes twice the other group's size off its margin.
        slack = 2 * members.size * other.size - criterion.margin
        most, budget, account = slack // (2 * other.size), _JOINT_BUDGET, 0
        weight = min(budget * 2 * other.size // max(slack, 1), budget + 1)
    highest = _by_block(column_bounds).max(axis=1).astype(np.int64)
    blocks = _aligned((len(highest), len(members.words) * LANES, LANES))
    fill_blocks(columns_of.ranks, members, columns, side, blocks)
    length = members.size // LANES * LANES + LANES + 16  # never a power of two, for the cache
    return Side(
        members=members,
        row_tile=rows_of.ranks,
        column_tile=columns_of.ranks,
        row_bounds=row_bounds,
        leaf_bounds=_by_block(row_bounds).min(axis=1),
        envelopes=np.minimum(highest + most * WHOLE // members.size, 255).astype(np.uint8),
        blocks=blocks,
        offsets=np.empty((_BATCH, length), np.uint32),
        buckets=np.empty((_BATCH, length), np.int8),
        listed=np.empty((_BATCH, 2), np.int64),
        flipped=side,
        stride=min(most + most // 2 + 6, 255),
        most=most,
        weight=weight,
        budget=budget,
        account=account,
    )


def _aligned(shape: tuple[int, ...]) -> np.ndarray:
    """Bytes that start on a cache line, so that one sample of a block is one line."""
    size = int(np.prod(shape))
    raw = np.empty(size + LANES, np.int8)
    return raw[-raw.ctypes.data % LANES :][:size].reshape(shape)
