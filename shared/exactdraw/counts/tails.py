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
    if _one_tilt_each(rows, counts):
        return log_normalizer(be, Law(rows.coins, counts, counts, exact=True))
    lower = counts < be.xp.sum(be.sigmoid(rows.logits), axis=-1)
    return _cover(be, rows, counts, lower, cumulative=False)


def log_tails(be: Backend, rows: Rows, counts: Array, lower: Array) -> Array:
    """log P(count <= counts) where `lower`, and log P(count >= counts) elsewhere."""
    if not _one_tilt_each(rows, counts):
        return _cover(be, rows, counts, lower, cumulative=True)
    batch = rows.coins.shape[:-1]
    distinct_tails = 2 * (rows.coins.size + 1)
    if math.prod(shape_of(counts)) <= distinct_tails * math.prod(batch):
        return log_normalizer(be, _tail_law(be, rows, counts, lower))
    every = be.xp.reshape(arange(be, distinct_tails, counts), (-1, *(1,) * len(batch)))
    table = log_normalizer(be, _tail_law(be, rows, every // 2, every % 2 == 1))
    row = row_numbers(be, batch, shape_of(counts), counts)
    return be.xp.reshape(table, (-1,))[(2 * counts + lower) * math.prod(batch) + row]


def _one_tilt_each(rows: Rows, counts: Array) -> bool:
    """Whether the counts are few enough for each to have a tilt of its own."""
    *batch, size = rows.coins.shape
    per_row = math.prod(shape_of(counts)) // max(math.prod(batch), 1)
    return per_row <= 1 or min(per_row, size + 1) * size * math.prod(batch) <= _MAX_WORK_AT_ONCE


def _tail_law(be: Backend, rows: Rows, counts: Array, lower: Array) -> Law:
    """The coins given that their count is at most `counts` where `lower`, or else at least."""
    xp = be.xp
    return Law(rows.coins, xp.where(lower, 0, counts), xp.where(lower, counts, rows.coins.size))


def _cover(be: Backend, rows: Rows, counts: Array, lower: Array, cumulative: bool) -> Array:
    """Tilt to the pending count that is nearest the mean, and settle all that this serves."""
    xp = be.xp
    size = rows.coins.size
    layout = ByRow(be, rows.coins.shape[:-1], shape_of(counts))
    flat = rows._replace(
        coins=rows.coins.with_given(xp.reshape(rows.coins.given, (-1, size)), None)
    )
    counts = layout.group(counts)
    lower = layout.group(lower)
    outwards = xp.where(lower, -counts, counts)

    def step(cover: _Cover) -> _Cover:
        nearest = xp.argmin(xp.where(cover.pending, outwards, size + 1), axis=-1, keepdims=True)
        edge = be.gather(counts, nearest)
        side = be.gather(lower, nearest)
        law = _tail_law(be, flat, edge[:, 0], side[:, 0])
        values, accurate = _beyond(be, law, counts, side, cumulative)
        done = cover.pending & (lower == side) & (accurate | (counts == edge))
        return _Cover(xp.where(done, values, cover.result), cover.pending & ~done)

    def unfinished(cover: _Cover) -> Array:
        return xp.any(cover.pending)

    start = _Cover(xp.zeros_like(counts, dtype=rows.logits.dtype), layout.group(rows.valid))
    limit = min(layout.shape[1], 2 * (size + 1))
    return layout.ungroup(iterate(be, unfinished, step, start, limit, differentiable=True).result)


def _beyond(
    be: Backend, law: Law, counts: Array, lower: Array, cumulative: bool
) -> tuple[Array, Array]:
    """The results for `counts` from the tilt for the tail `law`, and which are accurate."""
    xp = be.xp
    rows = settle(be, law)
    tilt = find_tilt(be, rows)
    coins = tilted(be, rows.coins, tilt)
    covered, pmf = window(be, spectrum_of(be, coins), law.coins.size)
    mass = pmf * count_weights(be, rows, tilt, covered)
    if cumulative:
        from_top = xp.flip(xp.cumulative_sum(xp.flip(mass, axis=-1), axis=-1), axis=-1)
        mass = xp.where(lower, xp.cumulative_sum(mass, axis=-1), from_top)
    place = xp.clip(counts - covered[:, :1], 0, shape_of(covered)[-1] - 1)
    mass = be.gather(mass, place)

    # The window's error is a few eps of its peak.
    info = xp.finfo(pmf.dtype)
    usable = mass > info.smallest_normal**0.4
    near_peak = be.gather(pmf, place) > info.eps**0.2 * xp.max(pmf, axis=-1, keepdims=True)
    in_window = covered[:, :1] + place == counts
    result = xp.log(xp.where(usable, mass, 1)) + log_scale(be, rows.coins, tilt, coins)[:, None]
    return result, usable & near_peak & in_window
