"""The search kernel: refute pairs cheaply, and count exactly what is left.

Only samples that surely count against a pair are ever charged to it, so no answer is lost:
1. A row's distribution is compared with the envelope of a block of 64 columns.
2. The row meets the block sample by sample, its most discordant samples first, until every column
   is over its budget.
3. The columns that are left are counted on exact ranks.
"""

from typing import NamedTuple

import numpy as np

from rmo_dask.pairs.lanes import (
    LANES,
    above,
    add_scaled,
    bit_count,
    count_above,
    load,
    lowest_bit,
    splat,
    store,
)
from rmo_dask.pairs.profiles import STEP, WHOLE, Members
from rmo_dask.pairs.ranks import GAP, LEAST
from rmo_dask.runtime.kernels import kernel

# Without reference counts, which would cost more than the work in the inner loops.
_inner = kernel(_nrt=False, forceinline=True)
_outer = kernel(_nrt=False)


class Side(NamedTuple):
    """One class of a comparison, laid out for one row tile and one column tile."""

    members: Members
    row_tile: np.ndarray
    column_tile: np.ndarray
    row_bounds: np.ndarray  # rows × cuts
    leaf_bounds: np.ndarray  # runs of 64 rows × cuts: the least of their bounds
    envelopes: np.ndarray  # blocks × cuts: a row with a bound above this is over budget
    blocks: np.ndarray  # blocks × slots × 64
    # Each row's samples, lowest bucket first, listed only as far as they are asked for.
    offsets: np.ndarray  # batch × samples: where the sample lies in a block
    buckets: np.ndarray  # batch × samples
    listed: np.ndarray  # batch × 2: how many are listed, and up to which bucket
    flipped: int  # 1 on side 1
    stride: int  # samples between looks at the budget, at most 255
    most: int  # the most samples that may count against a pair
    weight: int  # what one of them is charged
    budget: int
    account: int  # the offset in `spent` that is charged: the same for both sides of a joint budget


class Criterion(NamedTuple):
    """What a pair must reach. `margin` is nB (for - against in A) + nA (for - against in B)."""

    support_a: int
    support_b: int
    margin: int
    gap: float  # required of a pair with exactly that margin


@_inner
def count_orders(
    row_tile: np.ndarray, row: int, column_tile: np.ndarray, column: int, members: Members
) -> tuple[int, int]:
    """In how many of the samples the row is strictly above the column, and strictly below."""
    planes, rows, width = row_tile.shape
    higher = lower = 0
    for word in range(len(members.words)):
        here, there = row * width + members.words[word], column * width + members.words[word]
        left, right, gap = load(row_tile, here), load(column_tile, there), splat(np.int8(GAP))
        tied = members.masks[word] & above(left, gap) & above(right, gap)
        for plane in range(1, planes + 1):
            over, under = above(left, right) & tied, above(right, left) & tied
            higher += bit_count(over)
            lower += bit_count(under)
            tied ^= over | under
            if tied == 0 or plane == planes:
                break
            left = load(row_tile, here + plane * rows * width)
            right = load(column_tile, there + plane * column_tile.shape[1] * width)
    return higher, lower


@_outer
def _list_samples(side: Side, probe: int, row: int, place: int, wanted: int) -> None:
    """Extend a row's list to at least `wanted` samples, or to all in which it is observed."""
    members, width = side.members, side.row_tile.shape[2]
    count, low = side.listed[place, 0], side.listed[place, 1]
    share = splat(np.uint8(min(wanted * WHOLE // members.size + 1, 255)))
    high = LEAST + side.flipped + STEP * bit_count(above(share, load(side.row_bounds, row * LANES)))
    while count < wanted and low < 127:
        high = min(max(high, low + STEP), 127)
        floor, ceiling = (-high - 1, -low - 1) if side.flipped else (low, high)
        for word in range(len(members.words)):
            start = members.words[word]
            buckets = load(side.row_tile, probe * width + start)
            picked = members.masks[word] & above(buckets, splat(np.int8(floor)))
            picked &= ~above(buckets, splat(np.int8(ceiling)))
            while picked:
                bit = lowest_bit(picked)
                picked &= picked - 1
                bucket = side.row_tile[0, np.uintp(probe), np.uintp(start + bit)]
                side.offsets[np.uintp(place), np.uintp(count)] = (word * LANES + bit) * LANES
                side.buckets[np.uintp(place), np.uintp(count)] = -bucket if side.flipped else bucket
                count += 1
        low = high
    side.listed[place, 0], side.listed[place, 1] = count, low


@_inner
def _charge(
    side: Side, probe: int, row: int, place: int, block: int, turn: int, spent: np.ndarray
) -> int:
    """Charge a block for the row's next samples. Returns the columns still within budget."""
    first, last = turn * side.stride, (turn + 1) * side.stride
    at = np.uintp(place)
    if side.listed[at, 0] < last:
        if side.listed[at, 1] < 127:
            _list_samples(side, probe, row, place, last)
        last = min(last, side.listed[at, 0])
    start = block * side.blocks.shape[1] * LANES
    counts = splat(np.uint8(0))
    for sample in range(first, last):
        columns = load(side.blocks, start + side.offsets[at, np.uintp(sample)])
        counts = count_above(counts, columns, splat(side.buckets[at, np.uintp(sample)]))
    if above(counts, splat(np.uint8(min(side.most, 255)))) == -1:
        return 0
    totals = add_scaled(load(spent, side.account), counts, splat(np.int32(side.weight)))
    store(spent, side.account, totals)
    return ~above(totals, splat(np.int32(side.budget)))


@_inner
def _outside(
    a_bounds: np.ndarray, b_bounds: np.ndarray, at: int, a: Side, b: Side, block: int
) -> bool:
    over_a = above(load(a_bounds, at * LANES), load(a.envelopes, block * LANES))
    over_b = above(load(b_bounds, at * LANES), load(b.envelopes, block * LANES))
    return over_a | over_b != 0


@_outer
def screen_rows(
    a: Side,
    b: Side,
    rows: np.ndarray,
    columns: np.ndarray,
    row_shifts: np.ndarray,
    column_shifts: np.ndarray,
    row_leans: np.ndarray,
    block_leans: np.ndarray,
    criterion: Criterion,
    first_row: int,
    first_block: int,
    spent: np.ndarray,
    found: np.ndarray,
) -> tuple[int, int]:
    """Search a batch of rows against the blocks from `first_block`, until `found` could overflow.

    Writes rows of (row, column, support in A, support in B, margin), as places in `rows` and
    `columns`. Returns how many, and the block to go on from. A row starts on side 0 when its lean
    is below the block's; that is only a guess at which side fails sooner.
    """
    last_row = min(first_row + len(a.listed), len(rows))
    turns = max(-(-a.members.size // a.stride), -(-b.members.size // b.stride))
    perfect = criterion.margin == 2 * a.members.size * b.members.size
    count = 0
    for block in range(first_block, len(block_leans)):
        if count + (last_row - first_row) * LANES > len(found):
            return count, block
        absent = (block + 1) * LANES - len(columns)
        present = (1 << LANES - absent) - 1 if absent > 0 else -1
        for leaf in range(first_row, last_row, LANES):
            if _outside(a.leaf_bounds, b.leaf_bounds, leaf // LANES, a, b, block):
                continue
            inside = 0
            for row in range(leaf, min(leaf + LANES, last_row)):
                inside |= np.int64(not _outside(a.row_bounds, b.row_bounds, row, a, b, block)) << (
                    row - leaf
                )
            while inside:
                row = leaf + lowest_bit(inside)
                inside &= inside - 1
                probe, alive = rows[np.uintp(row)], present
                on_a = row_leans[np.uintp(row)] < block_leans[block]
                store(spent, 0, splat(np.int32(0)))
                store(spent, LANES, splat(np.int32(0)))
                for step in range(2 * turns):
                    if on_a:
                        alive &= _charge(a, probe, row, row - first_row, block, step >> 1, spent)
                    else:
                        alive &= _charge(b, probe, row, row - first_row, block, step >> 1, spent)
                    on_a = not on_a
                    if bit_count(alive) <= step >> 1:
                        break
                while alive:
                    column = block * LANES + lowest_bit(alive)
                    alive &= alive - 1
                    close = row_shifts[row] - column_shifts[column] < criterion.gap
                    if perfect and close:
                        continue
                    other = columns[column]
                    for_a, against_a = count_orders(
                        a.row_tile, probe, a.column_tile, other, a.members
                    )
                    if for_a < criterion.support_a:
                        continue
                    against_b, for_b = count_orders(
                        b.row_tile, probe, b.column_tile, other, b.members
                    )
                    margin = b.members.size * (for_a - against_a)
                    margin += a.members.size * (for_b - against_b)
                    if for_b >= criterion.support_b and margin >= criterion.margin + close:
                        found[count, 0], found[count, 1] = row, column
                        found[count, 2], found[count, 3], found[count, 4] = for_a, for_b, margin
                        count += 1
    return count, len(block_leans)
