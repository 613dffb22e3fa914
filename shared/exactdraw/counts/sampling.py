"""Exact draws, by the method that suits the shapes."""

import math
from functools import partial

from exactdraw.arrays import arange, index_dtype, nan_unless, shape_of
from exactdraw.backend import Array, Backend, DType, Key, Shape
from exactdraw.counts import few_ones, gate, moments, non_zero, pareto
from exactdraw.counts.law import Law, Rows, constant_rows, without_mask

# In levels of the table of `few_ones`.
_PARETO_COST = 32
# Sizes of that table, in entries.
_SMALL_TABLE = 2**15
_MAX_TABLE = 2**26


def sample(be: Backend, key: Key, law: Law, shape: Shape, dtype: DType) -> Array:
    """Vectors of zeros and ones, one for each element of `shape`."""
    xp = be.xp
    rows = constant_rows(be, law)
    size = law.coins.size
    most = min(law.at_most, size) if isinstance(law.at_most, int) else size
    if most <= 0 or math.prod(shape) == 0:
        draws = xp.zeros_like(xp.broadcast_to(rows.logits, (*shape, size)), dtype=dtype)
    elif law.non_zero:
        draws = non_zero.sample(be, key, rows, shape, dtype)
    elif _table_pays(be, rows, shape, most):
        table = few_ones.tabulate(be, rows.logits, most)
        positions = few_ones.sample_positions(be, key, table, rows, shape, law.exact)
        draws = be.indicator(positions, size, dtype)
    else:
        draws = xp.astype(pareto.sample(be, key, rows, shape, law.exact, lambda x: x), dtype)
    return _blanked(be, rows, draws)


def sample_straight_through(be: Backend, key: Key, law: Law, shape: Shape) -> Array:
    """Draws as floats, with the derivatives of the mean."""
    if gate.suits(be, law) and math.prod(shape) > 0:
        return _sample_gate(be, key, law, shape)
    draws = sample(be, key, law, shape, law.coins.given.dtype)

    def mean_at(given: Array) -> Array:
        return be.xp.broadcast_to(moments.mean(be, law.with_given(given)), shape_of(draws))

    return be.with_gradient_of(mean_at, law.coins.given, draws)


def sample_indices(be: Backend, key: Key, law: Law, shape: Shape, width: int) -> Array:
    """The ascending positions of the ones, padded with -1 to `width`, which no draw exceeds."""
    xp = be.xp
    rows = constant_rows(be, law)
    size = law.coins.size
    if width == 0 or math.prod(shape) == 0:
        return xp.broadcast_to(be.asarray(0, rows.low, index_dtype(be)), (*shape, width))
    if _table_pays(be, rows, shape, width):
        table = few_ones.tabulate(be, rows.logits, width)
        positions = few_ones.sample_positions(be, key, table, rows, shape, law.exact)
        positions = xp.sort(xp.where(positions < 0, size, positions), axis=-1)
    else:
        positions = pareto.sample(
            be, key, rows, shape, law.exact, lambda flags: _positions(be, flags, width)
        )
    return _blanked(be, rows, xp.where(positions < size, positions, -1))


def _sample_gate(be: Backend, key: Key, law: Law, shape: Shape) -> Array:
    xp = be.xp
    rows = constant_rows(be, law)
    ones = int(law.at_most)
    logits = xp.reshape(without_mask(be, law.coins).given, (-1, law.coins.size))
    table = gate.tabulate(be, be.stop_gradient(logits), ones)
    positions = gate.sample_positions(be, key, table, rows, shape)
    draws = be.indicator(positions, law.coins.size, logits.dtype)

    def mean_at(logits: Array) -> Array:
        return gate.mean(be, gate.tabulate(be, logits, ones))

    pullback = partial(gate.covariance_times, be, table)
    zeros = be.with_gradient_of(mean_at, logits, xp.zeros_like(logits), pullback)
    return _blanked(be, rows, draws + xp.reshape(zeros, law.coins.shape))


def _table_pays(be: Backend, rows: Rows, shape: Shape, levels: int) -> bool:
    """Whether the table of `few_ones` is possible, and cheaper than Pareto draws."""
    tables = math.prod(shape_of(rows.logits)[:-1])
    entries = levels * tables * rows.coins.size
    if levels > few_ones.max_ones(be, rows.logits) or entries > _MAX_TABLE:
        return False
    # A host that can neither read nor trace the test of a loop makes every Pareto proposal.
    if entries <= _SMALL_TABLE or not (be.traces_loops or be.is_concrete(rows.logits)):
        return True
    return (levels + be.sort_cost) * tables <= _PARETO_COST * math.prod(shape)


def _positions(be: Backend, flags: Array, width: int) -> Array:
    """The positions of the first `width` flags in each row, or the row's length past the last."""
    xp = be.xp
    seen = xp.cumulative_sum(flags, axis=-1, dtype=xp.int32)
    wanted = xp.astype(arange(be, width, flags), xp.int32)
    wanted = xp.broadcast_to(wanted, (shape_of(flags)[0], width))
    return xp.astype(be.searchsorted(seen, wanted), index_dtype(be))


def _blanked(be: Backend, rows: Rows, draws: Array) -> Array:
    if be.is_concrete(rows.valid) and be.xp.all(rows.valid):
        return draws
    return nan_unless(be, rows.valid, draws, event_dim=1)
