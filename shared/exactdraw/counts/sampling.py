"""Exact draws, by the method that suits the shapes."""

import math
from dataclasses import replace
from typing import Any

from exactdraw.arrays import arange, nan_unless, shape_of
from exactdraw.backend import Array, Backend, Key, Shape
from exactdraw.counts import moments, non_zero, pareto, strata
from exactdraw.counts.arguments import bounded
from exactdraw.counts.law import Bound, Coins, Law, Rows, constant_rows

# Costs, in levels of the table of strata.
_PARETO_COST = 32
_SORT_COST = 100
_SMALL_TABLE = 2**15
_MAX_TABLE = 2**26


def draw(be: Backend, key: Key, logits: Array, at_least: Bound, at_most: Bound) -> Array:
    """One draw for each row of logits, in their dtype. A row that has no outcome is NaN."""
    law = bounded(Coins(None, logits, None), at_least, at_most)
    return sample(be, key, law, law.batch_shape, logits.dtype)


def sample(be: Backend, key: Key, law: Law, shape: Shape, dtype: Any) -> Array:
    """Vectors of zeros and ones, one for each element of `shape`."""
    xp, rows, size = be.xp, constant_rows(be, law), law.coins.size
    cap = min(law.at_most, size) if isinstance(law.at_most, int) else size
    if cap <= 0 or math.prod(shape) == 0:
        draws = xp.zeros_like(xp.broadcast_to(rows.logits, (*shape, size)), dtype=dtype)
    elif law.non_zero:
        draws = non_zero.sample(be, key, rows, shape, dtype)
    elif _suits_strata(be, rows, shape, cap):
        positions = strata.sample_positions(be, key, rows, shape, cap, law.exact)
        draws = be.indicator(positions, size, dtype)
    else:
        draws = xp.astype(pareto.sample(be, key, rows, shape, law.exact, lambda x: x), dtype)
    return _blanked(be, rows, draws)


def sample_straight_through(be: Backend, key: Key, law: Law, shape: Shape) -> Array:
    """Draws as floats, with the derivatives of the mean."""
    draws = sample(be, key, law, shape, law.coins.given.dtype)

    def mean(given: Array) -> Array:
        means = moments.mean(be, replace(law, coins=law.coins.with_given(given)))
        return be.xp.broadcast_to(means, shape_of(draws))

    return be.with_gradient_of(mean, law.coins.given, draws)


def sample_indices(be: Backend, key: Key, law: Law, shape: Shape, width: int) -> Array:
    """The ascending positions of the ones, padded with -1 to `width`."""
    xp, rows, size = be.xp, constant_rows(be, law), law.coins.size
    if width == 0 or math.prod(shape) == 0:
        return xp.broadcast_to(be.asarray(0, rows.low, xp.asarray(0).dtype), (*shape, width))
    if _suits_strata(be, rows, shape, width):
        positions = strata.sample_positions(be, key, rows, shape, width, law.exact)
        positions = xp.sort(xp.where(positions < 0, size, positions), axis=-1)
    else:
        positions = pareto.sample(be, key, rows, shape, law.exact, lambda x: _ones(be, x, width))
    return _blanked(be, rows, xp.where(positions < size, positions, -1))


def index_width(be: Backend, law: Law) -> int:
    """The most ones that a draw can have, which must be known to shape `sample_indices`."""
    if not law.capped:
        raise ValueError(
            "sample_indices needs an upper bound, which sets the shape of its result. "
            "Give at_most or exactly, or use sample."
        )
    if not be.is_concrete(law.at_most):
        raise ValueError(
            "sample_indices needs a concrete at_most or exactly, which sets the shape of its "
            "result, but the bound is traced. Close over it or make it static, or use sample."
        )
    bound = law.at_most if isinstance(law.at_most, int) else be.to_numpy(law.at_most).max(initial=0)
    return min(int(bound), law.coins.size)


def _suits_strata(be: Backend, rows: Rows, shape: Shape, cap: int) -> bool:
    tables = math.prod(shape_of(rows.logits)[:-1])
    entries = cap * tables * rows.coins.size
    pays = entries <= _SMALL_TABLE or (cap + _SORT_COST) * tables <= _PARETO_COST * math.prod(shape)
    return pays and cap <= strata.max_ones(be, rows.logits) and entries <= _MAX_TABLE


def _ones(be: Backend, flags: Array, width: int) -> Array:
    """The positions of the first `width` flags in each row, or the row's length past the last."""
    xp = be.xp
    seen = xp.cumulative_sum(flags, axis=-1, dtype=xp.int32)
    wanted = xp.broadcast_to(
        xp.astype(arange(be, width, flags), xp.int32), (shape_of(flags)[0], width)
    )
    return xp.astype(be.searchsorted(seen, wanted), xp.asarray(0).dtype)


def _blanked(be: Backend, rows: Rows, draws: Array) -> Array:
    if be.is_concrete(rows.valid) and be.xp.all(rows.valid):
        return draws
    return nan_unless(be, rows.valid, draws, event_dim=1)
