"""The law of the count of independent coins.

Each probability is the normaliser of a truncated law, so it is right however far out it lies.
The functions take the coins as a law without bounds.
"""

import math
from typing import Any, NamedTuple

from exactdraw.arrays import arange, count, nan_unless, shape_of, snap
from exactdraw.backend import Array, Backend, DType, Key, Shape
from exactdraw.counts import tails
from exactdraw.counts.arguments import whole
from exactdraw.counts.inputs import at_least_single, broadcast, first, to_array
from exactdraw.counts.law import Law, Rows, constant_rows, probs_of, settle
from exactdraw.counts.moments import count_window, solve
from exactdraw.counts.non_zero import flip
from exactdraw.counts.pareto import sample_count
from exactdraw.loops import iterate

_FLIPS_PER_TABLE = 32
"""Flipping every coin this many times costs about as much as tabulating their count."""


class _Bracket(NamedTuple):
    """A count whose `cdf` falls short of the wanted one, and a count whose `cdf` reaches it."""

    short: Array
    enough: Array


def argument(be: Backend, value: Any, batch_shape: Shape) -> Array:
    """Counts as an array, if they broadcast with the batch."""
    value = at_least_single(be, to_array(be, value, "value"))
    broadcast({"value": shape_of(value), "the distribution's batch": tuple(batch_shape)})
    return value


def quantiles(be: Backend, q: Any, law: Law, batch_shape: Shape) -> Array:
    """Probabilities as an array in the precision of the coins."""
    q = be.asarray(to_array(be, q, "q", law.coins.given.dtype), law.coins.given)
    broadcast({"q": shape_of(q), "the distribution's batch": tuple(batch_shape)})
    if be.is_concrete(q):
        values = be.to_numpy(q)
        if (bad := ~((values >= 0) & (values <= 1))).any():
            raise ValueError(f"q must lie in [0, 1], but {first('q', values, bad)}.")
    return q


def float_count_dtype(be: Backend, law: Law) -> DType:
    """The dtype of the parameters, unless that is half precision and cannot hold every count."""
    holds_all = law.coins.size <= 2 / float(be.xp.finfo(law.dtype).eps)
    return law.dtype if holds_all else law.coins.given.dtype


def sample(be: Backend, key: Key, law: Law, shape: Shape, dtype: DType) -> Array:
    """One count for each element of `shape`."""
    rows = constant_rows(be, law)
    if math.prod(shape) <= _FLIPS_PER_TABLE * math.prod(law.batch_shape):
        ones = count(be, flip(be, key, rows, shape))
    else:
        ones = sample_count(be, key, rows, shape)
    return nan_unless(be, rows.valid, be.xp.astype(ones, dtype))


def mean(be: Backend, law: Law) -> Array:
    """The expected count."""
    rows = settle(be, law)
    return nan_unless(be, rows.valid, be.xp.sum(probs_of(be, rows.coins), axis=-1))


def variance(be: Backend, law: Law) -> Array:
    """The variance of the count."""
    rows = settle(be, law)
    on = probs_of(be, rows.coins)
    off = be.sigmoid(-rows.coins.given) if rows.coins.probs is None else 1 - on
    return nan_unless(be, rows.valid, be.xp.sum(on * off, axis=-1))


def mode(be: Backend, law: Law, dtype: DType) -> Array:
    """A likeliest count."""
    solved = solve(be, law)
    counts, pmf = count_window(be, solved)
    likeliest = counts[..., 0] + be.xp.argmax(pmf, axis=-1)
    return nan_unless(be, solved.rows.valid, be.xp.astype(likeliest, dtype))


def entropy(be: Backend, law: Law) -> Array:
    """-E[log P(count)]."""
    xp = be.xp
    solved = solve(be, law)
    rows = solved.rows
    counts, pmf = count_window(be, solved)
    possible = (counts >= rows.sure[..., None]) & (counts <= rows.possible[..., None])
    # What is this small beside the peak is rounding error.
    possible = possible & (pmf > xp.finfo(pmf.dtype).eps * xp.max(pmf, axis=-1, keepdims=True))
    pmf = xp.where(possible, pmf, 0)
    pmf = pmf / xp.sum(pmf, axis=-1, keepdims=True)
    total = xp.sum(pmf * -xp.log(xp.where(possible, pmf, 1)), axis=-1)
    return nan_unless(be, rows.valid, total)


def log_prob(be: Backend, law: Law, value: Array) -> Array:
    """log P(count = value)."""
    xp = be.xp
    rows = settle(be, law)
    k = whole(be, value, law.coins.size + 1, rows.logits)
    inside = (k >= rows.sure) & (k <= rows.possible)
    result = tails.log_points(be, rows, xp.where(inside, k, rows.sure))
    result = snap(be, result, xp.where(rows.sure == rows.possible, 0, xp.clip(result, None, 0)))
    return nan_unless(be, rows.valid, xp.where(inside, result, -math.inf))


def log_cdf(be: Backend, law: Law, value: Array) -> Array:
    """log P(count <= value)."""
    return _log_sides(be, law, value)[0]


def log_survival(be: Backend, law: Law, value: Array) -> Array:
    """log P(count > value)."""
    return _log_sides(be, law, value)[1]


def cdf(be: Backend, law: Law, value: Array) -> Array:
    """P(count <= value)."""
    return be.xp.exp(log_cdf(be, law, value))


def icdf(be: Backend, law: Law, q: Array) -> Array:
    """The smallest possible count whose `cdf` is at least `q`, as a float, by bisection."""
    xp = be.xp
    rows = constant_rows(be, law)
    dtype = float_count_dtype(be, law)
    law = Law(rows.coins, 0, law.coins.size)
    q = be.stop_gradient(q)
    # The allowance for rounding makes icdf(cdf(k)) come back as k.
    eps = xp.finfo(q.dtype).eps
    log_q = xp.log(q)
    log_rest = xp.log(1 - q + eps)
    least_below = log_q - 32 * eps * (1 - log_q)
    most_above = log_rest + 32 * eps * (1 - log_rest)

    def halve(bracket: _Bracket) -> _Bracket:
        middle = (bracket.short + bracket.enough + 1) // 2
        below, above = _log_sides(be, law, middle)
        reached = xp.where(q < 0.5, below >= least_below, above <= most_above)
        reached = reached | (middle == bracket.enough)
        return _Bracket(
            short=xp.where(reached, bracket.short, middle),
            enough=xp.where(reached, middle, bracket.enough),
        )

    def unfinished(bracket: _Bracket) -> Array:
        return xp.any(bracket.enough - bracket.short > 1)

    limit = (law.coins.size + 1).bit_length()
    found = iterate(be, unfinished, halve, _first_bracket(be, law, rows, q), limit)
    return nan_unless(be, rows.valid & (q >= 0) & (q <= 1), xp.astype(found.enough, dtype))


def outcomes(be: Backend, law: Law, batch_shape: Shape) -> Array:
    """0, ..., m along a new first axis."""
    counts = arange(be, law.coins.size + 1, law.coins.given)
    return be.xp.reshape(counts, (-1, *(1,) * len(batch_shape)))


def _first_bracket(be: Backend, law: Law, rows: Rows, q: Array) -> _Bracket:
    """Counts on both sides of the quantile, by Cantelli's inequality."""
    xp = be.xp
    centre = mean(be, law)
    deviation = xp.sqrt(variance(be, law))
    root_odds = xp.sqrt(q / (1 - q))
    rounding_of_mean = 2 + 64 * xp.finfo(q.dtype).eps * law.coins.size
    low = centre - deviation / root_odds - rounding_of_mean
    high = centre + deviation * root_odds + rounding_of_mean
    low = xp.astype(xp.where(low > rows.sure, low, rows.sure), xp.int32)
    high = xp.astype(xp.where(high < rows.possible, high, rows.possible), xp.int32)
    return _Bracket(xp.where(q < 1, xp.maximum(low, rows.sure), rows.possible) - 1, high)


def _log_sides(be: Backend, law: Law, value: Array) -> tuple[Array, Array]:
    """log P(count <= value) and log P(count > value). The larger follows from the smaller."""
    xp = be.xp
    rows = settle(be, law)
    floor = xp.floor(value) if xp.isdtype(value.dtype, "real floating") else value
    k = whole(be, floor, law.coins.size, rows.logits)
    none_below = k < rows.sure
    none_above = k >= rows.possible
    certain = none_below | none_above
    # Where one side is empty the other is computed, for its derivatives at p = 0 and 1.
    lower = none_above | (~none_below & (k + 0.5 < xp.sum(be.sigmoid(rows.logits), axis=-1)))
    tail = tails.log_tails(be, rows, xp.where(lower, k, k + 1), lower)
    rest = xp.where(certain, -math.inf, xp.log1p(-xp.exp(xp.where(certain, -1, tail))))
    tail = snap(be, tail, xp.where(certain, 0, tail))
    valid = rows.valid & (value == value)
    below = nan_unless(be, valid, xp.where(lower, tail, rest))
    above = nan_unless(be, valid, xp.where(lower, rest, tail))
    return below, above
