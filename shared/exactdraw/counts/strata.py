"""Draws with few ones, by stratifying on one of them after another.

With the odds w in descending order, let E_j(d) be the total weight of the ways to turn on j of
the first j + d coins. Splitting on the last of them gives E_j(d) = sum over c <= d of
w_{j+c} E_{j-1}(c). So the table is k cumulative sums, and a draw is k binary searches.
"""

import math
from typing import NamedTuple

from exactdraw.arrays import ByRow, arange, blocks, count, shape_of
from exactdraw.backend import Array, Backend, Key, Shape
from exactdraw.categorical import MAX_SEARCH, categorical
from exactdraw.counts.law import Rows

_HEADROOM = 2**30


class _Table(NamedTuple):
    """Levels j = 1, 2, ... on the first axis, then the rows."""

    terms: Array
    totals: Array
    """E_j in a scale of its own: the cumulative sums of `terms`."""
    last: Array
    """The last d whose coin can be on."""
    log_growth: Array
    """log E_j - log E_{j-1}, over all the coins."""


def max_ones(be: Backend, like: Array) -> int:
    """The most ones for which the entries that a draw visits, down to e^(-k/e), stay in range."""
    return 2048 if be.xp.finfo(like.dtype).bits == 64 else 256


def sample_positions(
    be: Backend, key: Key, rows: Rows, shape: Shape, cap: int, exact: bool
) -> Array:
    """The positions of the ones in no particular order, and -1 in the rest of `cap` places."""
    xp, batch, size = be.xp, shape_of(rows.logits)[:-1], rows.coins.size
    logits = xp.reshape(rows.logits, (-1, size))
    order = xp.argsort(-logits, axis=-1)
    table = _table(be, be.gather(logits, order), cap)
    count_key, key = be.split(key)
    ones = rows.low
    if not exact:
        log_growth = xp.reshape(table.log_growth.T, (*batch, cap))
        ones = categorical(be, count_key, _count_weights(be, rows, log_growth), shape)
    layout, level = ByRow(be, batch, shape), arange(be, cap, order)[:, None, None]
    used = level < layout.group(ones)
    ranks = xp.clip(_walk(be, key, table, used) + level, None, size - 1)
    positions = be.gather(xp.broadcast_to(order, (cap, *shape_of(order))), ranks)
    return layout.ungroup(xp.moveaxis(xp.where(used, positions, -1), 0, -1))


def _table(be: Backend, logits: Array, cap: int) -> _Table:
    """Each level takes the j-th largest odds as its unit, so no logit is too large or too small."""
    xp, size = be.xp, shape_of(logits)[-1]
    top, units = float(xp.finfo(logits.dtype).max) / _HEADROOM, logits[:, :cap].T
    padded = xp.concat([logits, xp.full_like(logits[:, :cap], -math.inf)], axis=-1)
    skewed = padded[:, arange(be, cap, logits)[:, None] + arange(be, size, logits)]
    skewed, unit = xp.moveaxis(skewed, 1, 0), units[..., None]
    odds = xp.exp(xp.where(skewed < unit, skewed - unit, 0))

    def level(below: Array, odds: Array) -> tuple[Array, tuple[Array, Array]]:
        terms = odds * below
        totals = xp.cumulative_sum(terms, axis=-1)
        return totals * (top / totals[:, -1:]), (terms, totals)

    _, (terms, totals) = be.scan(level, xp.full_like(logits, top), odds)
    return _Table(terms, totals, count(be, odds > 0) - 1, units + xp.log(totals[..., -1] / top))


def _count_weights(be: Backend, rows: Rows, log_growth: Array) -> Array:
    """P(count = 0, ..., cap) within the bounds, relative to the likeliest of them."""
    xp = be.xp
    counts = arange(be, shape_of(log_growth)[-1], log_growth) + 1
    steps = xp.where(counts <= rows.low[..., None], math.inf, log_growth)
    steps = xp.where(counts > rows.high[..., None], -math.inf, steps)
    # The steps descend, so sums that run outwards from the peak never cancel.
    fall = xp.cumulative_sum(xp.where(steps < 0, steps, 0), axis=-1, include_initial=True)
    rise = xp.flip(xp.where(steps > 0, steps, 0), axis=-1)
    return xp.exp(fall - xp.flip(xp.cumulative_sum(rise, axis=-1, include_initial=True), axis=-1))


def _walk(be: Backend, key: Key, table: _Table, used: Array) -> Array:
    """The d of each level, from the top one down. A level that is not `used` leaves d as it is."""
    xp, size = be.xp, shape_of(table.totals)[-1]
    key, fine_key = be.split(key)
    uniforms = xp.where(used, be.uniform(key, shape_of(used), table.totals), 2)
    limits = xp.where(used, xp.clip(table.last[..., None], 0, None), size - 1)
    levels: tuple[Array, ...] = (table.totals, uniforms, xp.astype(limits, xp.asarray(0).dtype))
    if size > MAX_SEARCH and xp.finfo(table.totals.dtype).bits < 64:
        partial = xp.cumulative_sum(blocks(be, table.terms, MAX_SEARCH), axis=-1)
        fine = xp.where(used, be.uniform(fine_key, shape_of(used), table.totals), 2)
        levels += (xp.reshape(partial, (*shape_of(partial)[:2], -1)), fine)

    def choose(d: Array, level: tuple[Array, ...]) -> tuple[Array, Array]:
        totals, u, limit, *fine = level
        limit = xp.minimum(d, limit)
        d = xp.minimum(be.searchsorted(totals, u * be.gather(totals, d)), limit)
        d = _redraw_in_block(be, d, limit, *fine) if fine else d
        return d, d

    return be.scan(choose, xp.full_like(levels[2][0], size - 1), levels, reverse=True)[1]


def _redraw_in_block(be: Backend, d: Array, limit: Array, partial: Array, u: Array) -> Array:
    """Keep only the block of d, whose single coins are lost in the rounding of the long sum."""
    xp, start = be.xp, d - d % MAX_SEARCH
    end = xp.minimum(start + (MAX_SEARCH - 1), limit)
    target = u * be.gather(partial, end)

    def halve(d: Array, stride: Array) -> tuple[Array, None]:
        return d + stride * (be.gather(partial, d + (stride - 1)) <= target), None

    strides = MAX_SEARCH // 2 >> arange(be, MAX_SEARCH.bit_length() - 1, d)
    return xp.minimum(be.scan(halve, start, strides)[0], end)
