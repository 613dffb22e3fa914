"""Log probabilities of many counts, or of the tails beyond them, under the same coins.

One count takes one tilt. That tilt also serves the counts a few standard deviations further out,
so where there are many, they are covered from the mean outwards, a tilt at a time.
"""

import math
from typing import NamedTuple

from exactdraw.arrays import ByRow, arange, row_numbers, shape_of
from exactdraw.backend import Array, Backend
from exactdraw.counts.density import log_normalizer
from exactdraw.counts.law import Law, Rows, settle
from exactdraw.counts.spectrum import spectrum_of, window
from exactdraw.counts.tilt import count_weights, find_tilt, log_scale, tilted
from exactdraw.loops import iterate

_MAX_WORK_AT_ONCE = 2**18
"""In coins times counts."""


class _Cover(NamedTuple):
    result: Array
    pending: Array


def log_points(be: Backend, rows: Rows, counts: Array) -> Array:
    """log P(count = counts), for possible counts."""
    if _few(rows, counts):
        return log_normalizer(be, Law(rows.coins, counts, counts, exact=True))
    lower = counts < be.xp.sum(be.sigmoid(rows.logits), axis=-1)
    return _cover(be, rows, counts, lower, cumulative=False)


def log_tails(be: Backend, rows: Rows, counts: Array, lower: Array) -> Array:
    """log P(count <= counts) where `lower`, and log P(count >= counts) elsewhere."""
    if not _few(rows, counts):
        return _cover(be, rows, counts, lower, cumulative=True)
    batch, entries = rows.coins.shape[:-1], 2 * (rows.coins.size + 1)
    if math.prod(shape_of(counts)) <= entries * math.prod(batch):
        return log_normalizer(be, _tail_law(be, rows, counts, lower))
    every = be.xp.reshape(arange(be, entries, counts), (entries, *(1,) * len(batch)))
    table = log_normalizer(be, _tail_law(be, rows, every // 2, every % 2 == 1))
    row = row_numbers(be, batch, shape_of(counts), counts)
    return be.xp.reshape(table, (-1,))[(2 * counts + lower) * math.prod(batch) + row]


def _few(rows: Rows, counts: Array) -> bool:
    *batch, size = rows.coins.shape
    per_row = math.prod(shape_of(counts)) // max(math.prod(batch), 1)
    return per_row <= 1 or min(per_row, size + 1) * size * math.prod(batch) <= _MAX_WORK_AT_ONCE


def _tail_law(be: Backend, rows: Rows, counts: Array, lower: Array) -> Law:
    xp = be.xp
    return Law(rows.coins, xp.where(lower, 0, counts), xp.where(lower, counts, rows.coins.size))


def _cover(be: Backend, rows: Rows, counts: Array, lower: Array, cumulative: bool) -> Array:
    xp, size = be.xp, rows.coins.size
    layout = ByRow(be, rows.coins.shape[:-1], shape_of(counts))
    flat = rows._replace(coins=rows.coins.with_given(xp.reshape(rows.coins.given, (-1, size))))
    counts, lower, pending = (layout.group(x) for x in (counts, lower, rows.valid))
    outwards = xp.where(lower, -counts, counts)

    def step(cover: _Cover) -> _Cover:
        nearest = xp.argmin(xp.where(cover.pending, outwards, size + 1), axis=-1, keepdims=True)
        edge, side = (be.gather(x, nearest) for x in (counts, lower))
        law = _tail_law(be, flat, edge[:, 0], side[:, 0])
        values, accurate = _beyond(be, law, counts, side, cumulative)
        done = cover.pending & (lower == side) & (accurate | (counts == edge))
        return _Cover(xp.where(done, values, cover.result), cover.pending & ~done)

    start = _Cover(xp.zeros_like(counts, dtype=rows.logits.dtype), pending)
    limit = min(layout.shape[1], 2 * (size + 1))
    cover = iterate(
        be, lambda cover: xp.any(cover.pending), step, start, limit, differentiable=True
    )
    return layout.ungroup(cover.result)


def _beyond(
    be: Backend, law: Law, counts: Array, lower: Array, cumulative: bool
) -> tuple[Array, Array]:
    """The results for `counts` from the tilt for the tail `law`, and which are accurate."""
    xp, rows = be.xp, settle(be, law)
    tilt = find_tilt(be, rows)
    coins = tilted(be, rows.coins, tilt)
    values, pmf = window(be, spectrum_of(be, coins), law.coins.size)
    mass = pmf * count_weights(be, rows, tilt, values)
    if cumulative:
        from_top = xp.flip(xp.cumulative_sum(xp.flip(mass, axis=-1), axis=-1), axis=-1)
        mass = xp.where(lower, xp.cumulative_sum(mass, axis=-1), from_top)
    place = xp.clip(counts - values[:, :1], 0, shape_of(values)[-1] - 1)
    mass, height = (be.gather(x, place) for x in (mass, pmf))
    # The window's error is a few eps of its peak.
    info = xp.finfo(pmf.dtype)
    usable = mass > info.smallest_normal**0.4
    accurate = usable & (height > info.eps**0.2 * xp.max(pmf, axis=-1, keepdims=True))
    result = xp.log(xp.where(usable, mass, 1)) + log_scale(be, rows.coins, tilt, coins)[:, None]
    return result, accurate & (values[:, :1] + place == counts)
