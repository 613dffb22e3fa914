"""Draws with few ones, by stratifying on one of them after another.

With odds w, let E_j(i) be the total weight of the ways to turn on j of the first i coins. Then
E_j(i) = sum over l < i of w_l E_{j-1}(l), where l is the last coin on. So the table is k
cumulative sums, and a draw is k binary searches.
"""

import math
from typing import NamedTuple

from exactdraw.backend import Array, Backend, Key, Shape
from exactdraw.counts.arrays import ByRow, arange, count, shape_of
from exactdraw.counts.categorical import categorical
from exactdraw.counts.law import Rows


class _Level(NamedTuple):
    totals: Array
    """E_j(0), ..., E_j(m), scaled."""
    last: Array
    """The last coin of positive weight."""
    log_growth: Array
    """log E_j(m) - log E_{j-1}(m)."""


def max_ones(be: Backend, like: Array) -> int:
    """The most ones for which the entries that a draw visits, down to e^(-k/e), stay in range."""
    return 2 * be.xp.finfo(like.dtype).bits ** 2 // 8


def sample_positions(
    be: Backend, key: Key, rows: Rows, shape: Shape, cap: int, exact: bool
) -> Array:
    """The positions of the ones in no particular order, and -1 in the rest of `cap` places."""
    xp, batch, size = be.xp, shape_of(rows.logits)[:-1], rows.coins.size
    logits = xp.reshape(rows.logits, (-1, size))
    order = xp.argsort(-logits, axis=-1)
    table = _table(be, xp.take_along_axis(logits, order, axis=-1), cap)
    count_key, key = be.split(key)
    ones = rows.low
    if not exact:
        log_growth = xp.reshape(table.log_growth.T, (*batch, cap))
        ones = categorical(be, count_key, _count_weights(be, rows, log_growth), shape)
    layout = ByRow(be, batch, shape)
    ranks = xp.moveaxis(_walk(be, key, table, layout.group(ones)), 0, -1)
    flat = xp.reshape(xp.clip(ranks, 0, None), (layout.shape[0], layout.shape[1] * cap))
    positions = xp.reshape(xp.take_along_axis(order, flat, axis=-1), shape_of(ranks))
    return layout.ungroup(xp.where(ranks < 0, -1, positions))


def _table(be: Backend, logits: Array, cap: int) -> _Level:
    """Levels 1 to `cap` for descending logits, each with the j-th largest odds as its unit."""
    xp = be.xp
    top = float(xp.finfo(logits.dtype).max) / 2**30

    def level(below: Array, unit: Array) -> tuple[Array, _Level]:
        odds = xp.exp(xp.where(logits < unit[:, None], logits - unit[:, None], 0))
        totals = xp.cumulative_sum(odds * below, axis=-1, include_initial=True)
        growth = totals[:, -1:] / top
        totals = totals / growth
        return totals[:, :-1], _Level(totals, count(be, odds > 0) - 1, unit + xp.log(growth[:, 0]))

    return be.scan(level, xp.full_like(logits, top), logits[:, :cap].T)[1]


def _count_weights(be: Backend, rows: Rows, log_growth: Array) -> Array:
    """P(count = 0, ..., cap) within the bounds, relative to the likeliest of them."""
    xp = be.xp
    counts = arange(be, shape_of(log_growth)[-1] + 1, log_growth)
    low, high = rows.low[..., None], rows.high[..., None]
    steps = xp.where(counts[1:] <= low, math.inf, log_growth)
    steps = xp.where(counts[1:] > high, -math.inf, steps)
    # The steps descend, so sums that run outwards from the peak never cancel.
    fall = xp.cumulative_sum(xp.where(steps < 0, steps, 0), axis=-1, include_initial=True)
    rise = xp.flip(xp.where(steps > 0, steps, 0), axis=-1)
    return xp.exp(fall - xp.flip(xp.cumulative_sum(rise, axis=-1, include_initial=True), axis=-1))


def _walk(be: Backend, key: Key, table: _Level, ones: Array) -> Array:
    """The rank of the coin chosen at each level, or -1 at levels above the count."""
    xp = be.xp
    cap, _, width = shape_of(table.totals)
    uniforms = be.uniform(key, (cap, *shape_of(ones)), table.totals)

    def choose(end: Array, level: tuple[Array, ...]) -> tuple[Array, Array]:
        totals, last, below, u = level
        found = be.searchsorted(totals[:, 1:], u * xp.take_along_axis(totals, end, axis=-1))
        found = xp.minimum(xp.maximum(found, below), xp.minimum(end - 1, last[:, None]))
        return xp.where(ones > below, found, end), xp.where(ones > below, found, -1)

    levels = arange(be, cap, ones)
    start = xp.full_like(ones, width - 1, dtype=levels.dtype)
    return be.scan(choose, start, (table.totals, table.last, levels, uniforms), reverse=True)[1]
