"""Draws with few ones, from a table of symmetric polynomials.

With the odds w in descending order, let E_j(d) be the total weight of the ways to turn on j of
the first j + d coins. Splitting on the last of them gives E_j(d) = sum over c <= d of
w_{j+c} E_{j-1}(c). So the table is k cumulative sums, and a draw is k binary searches. The
recursion is that of Gail, Lubin and Rubinstein (1981), and Chen and Liu (1997) draw from it.

Below, j is called the level, and d the gap: the number of coins left off before the j-th one.
"""

import math
from typing import NamedTuple

from exactdraw.arrays import ByRow, arange, blocks, index_dtype, shape_of
from exactdraw.backend import Array, Backend, Key, Shape
from exactdraw.categorical import MAX_SEARCH, categorical
from exactdraw.counts.law import Rows

_HEADROOM = 2**30


class Table(NamedTuple):
    """The arrays with three axes have the levels, the rows and the gaps on them."""

    order: Array
    """The coins of each row, from the likeliest."""
    units: Array
    """The logit of the j-th likeliest coin, whose odds are the unit of level j, so that no logit
    is too large or too small."""
    terms: Array
    """w_{j+d} E_{j-1}(d), scaled so that the last of E_{j-1} is `scale`."""
    totals: Array
    """E_j in the same scale: the cumulative sums of `terms`."""
    scale: float


def max_ones(be: Backend, like: Array) -> int:
    """The most ones for which the entries that a draw visits, down to e^(-k/e), stay in range."""
    return 2048 if be.xp.finfo(like.dtype).bits == 64 else 256


def tabulate(be: Backend, logits: Array, levels: int) -> Table:
    """The table for up to `levels` ones among coins with these logits, flattened to rows."""
    xp = be.xp
    size = shape_of(logits)[-1]
    largest = float(xp.finfo(logits.dtype).max)
    scale = largest / _HEADROOM
    # Finite stand-ins for infinite logits can be subtracted from each other.
    logits = xp.clip(xp.reshape(logits, (-1, size)), -largest / 4, largest / 4)
    order = be.argsort(-logits)
    ranked = be.gather(logits, order)
    units = ranked[:, :levels].T
    odds = xp.exp(_by_gap(be, ranked, levels) - units[..., None])

    def ascend(below: Array, odds: Array) -> tuple[Array, tuple[Array, Array]]:
        terms = odds * below
        totals = xp.cumulative_sum(terms, axis=-1)
        return totals * (scale / totals[:, -1:]), (terms, totals)

    _, (terms, totals) = be.scan(ascend, xp.full_like(ranked, scale), odds)
    return Table(order, units, terms, totals, scale)


def sample_positions(
    be: Backend, key: Key, table: Table, rows: Rows, shape: Shape, exact: bool
) -> Array:
    """The positions of the ones in no particular order, and -1 for each level that is not used.

    Args:
        table: The table for the logits of `rows`.
        shape: The shape of the draws, to which the result adds an axis for the levels.
        exact: Whether the two bounds are the same.
    """
    xp = be.xp
    *batch, size = shape_of(rows.logits)
    levels = shape_of(table.units)[0]
    count_key, key = be.split(key)
    ones = rows.low
    if not exact:
        ones = categorical(be, count_key, _count_weights(be, table, rows), shape)

    layout = ByRow(be, tuple(batch), shape)
    level = arange(be, levels, table.order)[:, None, None]
    used = level < layout.group(ones)
    widest_gaps = xp.reshape(rows.possible, (-1, 1)) - 1 - level
    ranks = xp.clip(_walk(be, key, table, used, widest_gaps) + level, None, size - 1)
    positions = be.gather(xp.broadcast_to(table.order, (levels, *shape_of(table.order))), ranks)
    return layout.ungroup(xp.moveaxis(xp.where(used, positions, -1), 0, -1))


def _by_gap(be: Backend, by_rank: Array, levels: int) -> Array:
    """From `(rows, ranks)` to `(levels, rows, gaps)`, with -inf past the last coin."""
    xp = be.xp
    rows, size = shape_of(by_rank)
    length = size + levels
    padded = xp.concat([by_rank, xp.full_like(by_rank[:, :levels], -math.inf)], axis=-1)
    # Read back with one more entry in each, copies of a row start one place later each time.
    copies = xp.broadcast_to(padded[:, None], (rows, levels + 1, length))
    flat = xp.reshape(copies, (rows, -1))[:, : levels * (length + 1)]
    return xp.moveaxis(xp.reshape(flat, (rows, levels, length + 1))[..., :size], 1, 0)


def _count_weights(be: Backend, table: Table, rows: Rows) -> Array:
    """P(count = 0, ..., levels) within the bounds, relative to the likeliest of them."""
    xp = be.xp
    levels = shape_of(table.units)[0]
    log_ratios = table.units + xp.log(table.totals[..., -1] / table.scale)
    log_ratios = xp.reshape(log_ratios.T, (*shape_of(rows.logits)[:-1], levels))
    counts = arange(be, levels, log_ratios) + 1
    low, high = rows.feasible_counts(be)
    steps = xp.where(counts <= low[..., None], math.inf, log_ratios)
    steps = xp.where(counts > high[..., None], -math.inf, steps)
    # The steps descend, so sums that run outwards from the peak never cancel.
    fall = xp.cumulative_sum(xp.where(steps < 0, steps, 0), axis=-1, include_initial=True)
    rise = xp.flip(xp.where(steps > 0, steps, 0), axis=-1)
    rise = xp.flip(xp.cumulative_sum(rise, axis=-1, include_initial=True), axis=-1)
    return xp.exp(fall - rise)


def _walk(be: Backend, key: Key, table: Table, used: Array, widest_gaps: Array) -> Array:
    """The gap of each level, from the top one down. One that is not `used` keeps the gap above."""
    xp = be.xp
    size = shape_of(table.totals)[-1]
    key, fine_key = be.split(key)

    def uniforms(key: Key) -> Array:
        return xp.where(used, be.uniform(key, shape_of(used), table.totals), 2)

    limits = xp.astype(xp.where(used, xp.clip(widest_gaps, 0, None), size - 1), index_dtype(be))
    levels: tuple[Array, ...] = (table.totals, uniforms(key), limits)
    if size > MAX_SEARCH and xp.finfo(table.totals.dtype).bits < 64:
        in_blocks = xp.cumulative_sum(blocks(be, table.terms, MAX_SEARCH), axis=-1)
        levels += (xp.reshape(in_blocks, (*shape_of(in_blocks)[:2], -1)), uniforms(fine_key))

    def choose(above: Array, level: tuple[Array, ...]) -> tuple[Array, Array]:
        totals, uniform, limit, *fine = level
        limit = xp.minimum(above, limit)
        gap = xp.minimum(be.searchsorted(totals, uniform * be.gather(totals, above)), limit)
        if fine:
            gap = _redraw_in_block(be, gap, limit, *fine)
        return gap, gap

    return be.scan(choose, xp.full_like(limits[0], size - 1), levels, reverse=True)[1]


def _redraw_in_block(be: Backend, gap: Array, limit: Array, totals: Array, uniform: Array) -> Array:
    """Keep only the block of `gap`, whose single coins are lost in the rounding of the long sum.

    `totals` start afresh in each block.
    """
    xp = be.xp
    start = gap - gap % MAX_SEARCH
    end = xp.minimum(start + (MAX_SEARCH - 1), limit)
    target = uniform * be.gather(totals, end)

    def halve(gap: Array, stride: Array) -> tuple[Array, None]:
        return gap + stride * (be.gather(totals, gap + (stride - 1)) <= target), None

    strides = MAX_SEARCH // 2 >> arange(be, MAX_SEARCH.bit_length() - 1, gap)
    return xp.minimum(be.scan(halve, start, strides)[0], end)
